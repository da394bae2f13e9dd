"""Times DistributedDataParallel on layers that sleep through a profile, as in a replay."""

import json
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from bench.peers.ddp import UNTIMED_STEPS
from bench.peers.gloo_group import joined

# DDP's defaults, for its first bucket and for the rest.
BUCKET_MIB = [1, 25]


class Clock:
    """Sleeps to absolute deadlines, so that neither oversleeping nor DDP's own copies add up."""

    def __init__(self) -> None:
        self.due = 0.0
        self.weighted_lateness = 0.0

    def spend(self, seconds: float) -> None:
        self.due += seconds
        time.sleep(max(0.0, self.due - time.perf_counter()))
        self.weighted_lateness += (time.perf_counter() - self.due) * seconds


class Sleep(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, layer: "Layer", activation: torch.Tensor, *_: torch.Tensor) -> Any:
        context.layer = layer
        layer.clock.spend(layer.forward_seconds)
        return activation.clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        layer = context.layer
        layer.clock.spend(layer.backward_seconds)
        # Autograd takes a detached tensor without copying it.
        return None, gradient, *(each.detach() for each in layer.gradients)


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self, layer: dict[str, Any], stretch: float, shrink: int, clock: Clock) -> None:
        super().__init__()
        sizes = [-(-elements // shrink) for elements in layer["elements"]]
        self.weights = nn.ParameterList(torch.zeros(size) for size in sizes)
        self.gradients = [torch.ones(size) for size in sizes]
        self.forward_seconds = layer["forward_ms"] * stretch / 1e3
        self.backward_seconds = layer["backward_ms"] * stretch / 1e3
        self.clock = clock

    def forward(self, activation: torch.Tensor) -> Any:
        return Sleep.apply(self, activation, *self.weights)


def measure(profile: Path, compute_seconds: float, shrink: int, steps: int) -> list[float]:
    """The mean step, and how late a sleep ended, in seconds."""
    torch.set_num_threads(1)
    layers = json.loads(profile.read_text())["layers"]
    stretch = 1e3 * compute_seconds / sum(x["forward_ms"] + x["backward_ms"] for x in layers)
    clock = Clock()
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(*(Layer(layer, stretch, shrink, clock) for layer in layers)),
        bucket_cap_mb_list=[size / shrink for size in BUCKET_MIB],
        gradient_as_bucket_view=True,
        init_sync=False,
    )
    starts = []
    for _ in range(steps):
        clock.due = time.perf_counter()
        starts.append(clock.due)
        model(torch.zeros((), requires_grad=True)).backward()
        model.zero_grad()
    step_seconds = (time.perf_counter() - starts[UNTIMED_STEPS]) / (steps - UNTIMED_STEPS)
    return [step_seconds, clock.weighted_lateness / (steps * compute_seconds)]


if __name__ == "__main__":
    with joined() as (path, seconds, divisor, count):
        result = measure(Path(path), float(seconds), int(divisor), int(count))
        if dist.get_rank() == 0:
            print(*result, sep="\n")
