"""Times GraphSAGE in PyTorch with a CSR matrix, on the graph that gradsync has cached.

It gets gradsync's two savings: the first layer's mean is taken once, and the second layer projects
before it takes its mean. Its backward pass has the transposed matrix ready.
"""

import json
import struct
import sys
import time
import warnings
from pathlib import Path

import torch
from torch import nn

HIDDEN = 16
UNTIMED_STEPS = 2


def read_graph(path: Path) -> dict[str, torch.Tensor]:
    data = bytearray(path.read_bytes())
    (length,) = struct.unpack_from("<Q", data)
    entries = json.loads(data[8 : 8 + length])
    body = torch.frombuffer(data, dtype=torch.uint8)[8 + length :]
    types = {"F32": torch.float32, "I32": torch.int32}
    return {
        name: body[slice(*entry["data_offsets"])].view(types[entry["dtype"]]).clone()
        for name, entry in entries.items()
        if name != "__metadata__"
    }


def mean_step_seconds(graph: dict[str, torch.Tensor], steps: int) -> float:
    torch.set_num_threads(1)
    labels = graph["labels"].long()
    inputs = graph["inputs"].view(len(labels), -1)
    offsets, columns = graph["neighbours.offsets"], graph["neighbours.columns"]
    degrees = offsets.diff()
    weights = 1 / degrees.clamp(min=1)
    mean, transposed = (
        torch.sparse_csr_tensor(offsets, columns, values, (len(labels), len(labels)))
        for values in (weights.repeat_interleave(degrees), weights[columns])
    )
    averaged = mean @ inputs
    training = (graph["roles"] & 1).nonzero().flatten()

    shapes = [(inputs.shape[1], HIDDEN), (HIDDEN, int(labels.max()) + 1)]
    own = nn.ModuleList(nn.Linear(*shape) for shape in shapes)
    others = nn.ModuleList(nn.Linear(*shape, bias=False) for shape in shapes)
    parameters = [*own.parameters(), *others.parameters()]
    optimizer = torch.optim.Adam(parameters, lr=0.01, weight_decay=5e-4, fused=True)

    starts = []
    for _ in range(steps):
        starts.append(time.perf_counter())
        hidden = nn.functional.dropout((own[0](inputs) + others[0](averaged)).relu_(), 0.5)
        direct, projected = own[1](hidden), others[1](hidden)
        logits = (direct.detach() + mean @ projected.detach()).requires_grad_()
        nn.functional.cross_entropy(logits[training], labels[training]).backward()
        torch.autograd.backward([direct, projected], [logits.grad, transposed @ logits.grad])
        optimizer.step()
        optimizer.zero_grad()
    return (time.perf_counter() - starts[UNTIMED_STEPS]) / (steps - UNTIMED_STEPS)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse")
    print(mean_step_seconds(read_graph(Path(sys.argv[1])), int(sys.argv[2])))
