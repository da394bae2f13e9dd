"""GraphSAGE in plain PyTorch, in one process, with PipeGCN's staleness if it is given parts."""

import json
import struct

import numpy as np
import torch
from torch.nn import functional

TYPES = {"F32": np.float32, "F64": np.float64, "I32": np.int32, "I64": np.int64}
SPLITS = ["train", "valid", "test"]


def read_safetensors(path):
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    entries = json.loads(data[8 : 8 + length])
    del entries["__metadata__"]
    body = data[8 + length :]
    return {
        name: torch.tensor(
            np.frombuffer(body[slice(*entry["data_offsets"])], TYPES[entry["dtype"]])
        ).reshape(entry["shape"])
        for name, entry in entries.items()
    }


class Graph:
    """Has duplicate edges, some both ways, self-loops, and isolated and unlabelled nodes."""

    def __init__(self, nodes=240, features=12, classes=5):
        random = np.random.default_rng(7)
        self.labels = random.integers(classes, size=nodes)
        centres = random.normal(size=(classes, features))
        self.inputs = np.round(
            0.4 * centres[self.labels] + random.normal(size=(nodes, features)), 3
        )
        edges = random.integers(10, nodes, size=(12 * nodes, 2))
        alike = self.labels[edges[:, 0]] == self.labels[edges[:, 1]]
        edges = edges[alike | (random.random(len(edges)) < 0.1)]
        self.edges = np.concatenate([edges, edges[:40], edges[40:80, ::-1], [[11, 11], [3, 3]]])
        self.labels[::17] = -1
        self.splits = dict(zip(SPLITS, np.split(random.permutation(nodes), 3), strict=True))

    def write(self, folder):
        tables = {"raw/edge": self.edges, "raw/node-feat": self.inputs}
        tables |= {"raw/node-label": self.labels}
        tables |= {f"split/only/{name}": nodes for name, nodes in self.splits.items()}
        for name, rows in tables.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(folder / f"{name}.csv.gz", rows, fmt="%g", delimiter=",")

    def mean_matrix(self):
        matrix = torch.zeros(len(self.labels), len(self.labels), dtype=torch.float64)
        matrix[self.edges[:, 0], self.edges[:, 1]] = 1
        matrix = torch.maximum(matrix, matrix.T).fill_diagonal_(0)
        return matrix / matrix.sum(1, keepdim=True).clamp(min=1)

    def labelled(self, split):
        nodes = self.splits[split]
        return torch.tensor(nodes[self.labels[nodes] >= 0])


class Training:
    """In float64. `owners` has each node's part; without it, nothing is stale."""

    def __init__(self, graph, weights, owners=None, smoothing=0.0):
        self.graph, self.smoothing = graph, smoothing
        self.inputs, self.labels = torch.tensor(graph.inputs), torch.tensor(graph.labels)
        self.weights = {name: value.double().requires_grad_() for name, value in weights.items()}
        self.optimizer = torch.optim.Adam(self.weights.values(), lr=0.01, weight_decay=5e-4)
        self.layers = len(weights) // 3
        self.mean = graph.mean_matrix()
        self.crosses = 0 if owners is None else (owners[:, None] != owners).double()
        hidden = torch.zeros(len(graph.labels), len(weights["convs.0.lin_l.bias"])).double()
        self.old_features = dict.fromkeys(range(1, self.layers), hidden)
        self.old_gradients = dict(self.old_features)

    def layer(self, index, own, averaged):
        weight, bias, own_weight = (
            self.weights[f"convs.{index}.{name}"]
            for name in ["lin_l.weight", "lin_l.bias", "lin_r.weight"]
        )
        return functional.linear(averaged, weight, bias) + functional.linear(own, own_weight)

    def step(self, clip_norm=float("inf")):
        self.optimizer.zero_grad()
        values = self.layer(0, self.inputs, self.mean @ self.inputs)
        fresh, stale = {}, {}
        for index in range(1, self.layers):
            values = fresh[index] = values.relu()
            stale[index] = self.old_features[index].clone().requires_grad_()
            far = self.mean * self.crosses
            values = self.layer(index, values, (self.mean - far) @ values + far @ stale[index])
        nodes = self.graph.labelled("train")
        loss = functional.cross_entropy(values[nodes], self.labels[nodes])
        # This term's gradient is what the other parts found a step ago.
        (loss + sum((fresh[index] * self.old_gradients[index]).sum() for index in fresh)).backward()
        for index in fresh:
            for old, new in [
                (self.old_features, fresh[index].detach()),
                (self.old_gradients, stale[index].grad),
            ]:
                old[index] = self.smoothing * old[index] + (1 - self.smoothing) * new
        torch.nn.utils.clip_grad_norm_(self.weights.values(), clip_norm)
        self.optimizer.step()
        return loss.item()

    def accuracies(self):
        """On the validation and the test nodes, with fresh values."""
        values = self.inputs
        for index in range(self.layers):
            values = values.relu() if index > 0 else values
            values = self.layer(index, values, self.mean @ values)
        right = (values.argmax(1) == self.labels).double()
        return [right[self.graph.labelled(split)].mean().item() for split in SPLITS[1:]]
