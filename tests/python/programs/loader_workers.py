"""Ranks that start workers in each of the ways that a data loader can, and ask them their place."""

import multiprocessing
import multiprocessing.forkserver
from concurrent.futures import ProcessPoolExecutor

import gradsync

if __name__ == "__main__":
    multiprocessing.forkserver.ensure_running()
# Not under the guard, so a spawned worker runs it too.
gradsync.init()


def place() -> tuple[int, int, int]:
    return gradsync.rank(), gradsync.size(), gradsync.local_rank()


if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as worker:
            assert worker.submit(place).result() == place(), method
            assert "cannot communicate" in str(worker.submit(gradsync.barrier).exception())
    assert gradsync.sum(1) == 2
