"""The process group of the PyTorch peers."""

import contextlib
import sys
from collections.abc import Iterator
from datetime import timedelta

import torch.distributed as dist


@contextlib.contextmanager
def joined() -> Iterator[list[str]]:
    """Joins the group that the arguments STORE_FILE RANK RANKS describe, and yields the rest."""
    store_file, rank, ranks, *rest = sys.argv[1:]
    dist.init_process_group(
        "gloo",
        store=dist.FileStore(store_file, int(ranks)),
        rank=int(rank),
        world_size=int(ranks),
        timeout=timedelta(minutes=2),
    )
    yield rest
    dist.barrier()
    dist.destroy_process_group()
