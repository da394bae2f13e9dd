"""Spawns two ranks with a process group, as PyTorch's tutorials do. Takes a file for its store."""

import multiprocessing
import sys

import gradsync

# A job of one, here and in each spawned process, where it must not pass for the real job.
gradsync.init()


def work(rank: int, store: str) -> None:
    import pytest
    import torch.distributed as dist

    if rank == 0:
        assert gradsync.size() == 1
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    with pytest.raises(gradsync.Error, match="after init_process_group"):
        gradsync.sum(1)
    if rank == 0:
        # It has already been told a wrong size.
        with pytest.raises(gradsync.Error, match="after init_process_group"):
            gradsync.init()
        gradsync.shutdown()
    for mode in ("allreduce", "ps"):
        gradsync.init(mode=mode)
        assert (gradsync.rank(), gradsync.size(), gradsync.local_rank()) == (rank, 2, rank)
        assert gradsync.sum(rank + 1) == 3
        gradsync.shutdown()
    dist.destroy_process_group()


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    ranks = [context.Process(target=work, args=(rank, sys.argv[1])) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    sys.exit(any(process.exitcode for process in ranks))
