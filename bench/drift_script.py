"""Trains an MLP of WIDTH for SECONDS, and writes what comparing its weights cost to FILE.

A run with the check and one without differ by less than two of either. So this times the check's
own calls, which makes the clock's cost count against it.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

import gradsync
import gradsync.torch
from gradsync.torch import _drift

LAYERS, BATCH_SIZE, WARM_UP_STEPS = 4, 32, 3


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0

    def time_calls(self, owner: type, name: str) -> None:
        method: Callable[..., Any] = getattr(owner, name)

        def timed(*arguments: Any) -> Any:
            began = time.perf_counter()
            result = method(*arguments)
            self.seconds += time.perf_counter() - began
            return result

        setattr(owner, name, timed)


def train(width: int, seconds: float, file: Path) -> None:
    gradsync.init()
    stopwatch = Stopwatch()
    for name in ("offer", "cut", "read", "enter", "found_drift"):
        stopwatch.time_calls(_drift.SliceCheck, name)
    stopwatch.time_calls(_drift.Replica, "note_update")
    model = nn.Sequential(*(m for _ in range(LAYERS) for m in (nn.Linear(width, width), nn.ReLU())))
    gradsync.torch.broadcast_parameters(model)
    sgd = torch.optim.SGD(model.parameters(), 0.01, 0.9)
    optimizer = gradsync.torch.DistributedOptimizer(sgd, model)
    inputs = torch.randn(BATCH_SIZE, width)

    def seconds_for(steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            (model(inputs) - inputs).square().mean().backward()
            optimizer.step()
        return time.perf_counter() - began

    seconds_for(WARM_UP_STEPS)
    steps = gradsync.broadcast(int(seconds * 10 / seconds_for(10)) + 1)
    stopwatch.seconds = 0
    elapsed = seconds_for(steps)
    share = gradsync.average(stopwatch.seconds / elapsed)
    if gradsync.rank() == 0:
        file.write_text(json.dumps([share, elapsed / steps]))


if __name__ == "__main__":
    train(int(sys.argv[1]), float(sys.argv[2]), Path(sys.argv[3]))
