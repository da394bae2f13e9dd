"""Times PyTorch's allreduce over Gloo, as `gradsync bench` times a push-pull."""

import statistics
import sys
import time

import torch
import torch.distributed as dist

from bench.peers.gloo_group import joined


def median_seconds(warmups: int, size: int, iterations: int) -> float:
    ranks = dist.get_world_size()
    values = torch.empty(size // 4, dtype=torch.float32)
    seconds = []
    for _ in range(warmups + iterations):
        values.fill_(dist.get_rank() + 1)
        dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(values)
        seconds.append(time.perf_counter() - start)
        if any(extreme != ranks * (ranks + 1) // 2 for extreme in values.aminmax()):
            sys.exit("Gloo's sum is wrong")
    slowest = torch.tensor(seconds[warmups:], dtype=torch.float64)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(statistics.median(slowest.tolist()))


if __name__ == "__main__":
    with joined() as arguments:
        result = median_seconds(*map(int, arguments))
        if dist.get_rank() == 0:
            print(result)
