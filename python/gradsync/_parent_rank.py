"""What a process that multiprocessing started, such as a data loader's worker, knows of its parent.

A rank keeps an empty file in memory whose name holds its RankInfo, which descendants find in /proc.
An environment variable would not reach the children of a fork server that is older than the job.
"""

import contextlib
import ctypes
import multiprocessing
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_FILE_NAME = "gradsync-rank"
_MFD_CLOEXEC = 1


class RankInfo(NamedTuple):
    rank: int
    size: int
    local_rank: int
    # What the environment says, which a descendant inherits.
    launcher_rank: int
    launcher_size: int


_inherited: RankInfo | None = None


def is_multiprocessing_child() -> bool:
    # A new process has no parent_process() yet while it imports the script again.
    importing = getattr(multiprocessing.current_process(), "_inheriting", False)
    return importing or multiprocessing.parent_process() is not None


def publish(info: RankInfo) -> int:
    """Shows `info` to descendants until the file descriptor that this returns is closed."""
    name = " ".join([_FILE_NAME, *map(str, info)])
    # conda's Python is built for a glibc so old that it lacks os.memfd_create.
    file: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), name)
    return file


def inherited_info() -> RankInfo | None:
    """The rank of the nearest ancestor in a job, if multiprocessing started this process."""
    global _inherited
    if _inherited is None and is_multiprocessing_child():
        _inherited = next(filter(None, map(_info_of, _ancestors())), None)
    return _inherited


def _ancestors() -> Iterator[Path]:
    process = Path("/proc/self")
    with contextlib.suppress(OSError):
        while parent := re.search(rb"^PPid:\s+([1-9]\d*)", (process / "status").read_bytes(), re.M):
            process = Path("/proc", parent[1].decode())
            yield process


def _info_of(process: Path) -> RankInfo | None:
    # The process may be another user's, and may close any file meanwhile.
    with contextlib.suppress(OSError):
        for file in (process / "fd").iterdir():
            with contextlib.suppress(OSError):
                if found := re.match(rf"/memfd:{_FILE_NAME}((?: \d+){{5}})", str(file.readlink())):
                    return RankInfo(*map(int, found[1].split()))
    return None
