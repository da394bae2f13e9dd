"""What a process that multiprocessing started, such as a data loader's worker, knows of its parent.

A rank keeps an empty file in memory whose name holds its place, and its descendants find that name
in /proc. An environment variable would not reach those of a fork server that is older than the job.
"""

import contextlib
import ctypes
import multiprocessing
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_FILE_NAME = "gradsync-place"
_MFD_CLOEXEC = 1


class Place(NamedTuple):
    rank: int
    size: int
    local_rank: int
    # What the environment says, which a descendant inherits.
    launcher_rank: int
    launcher_size: int


_inherited: Place | None = None


def is_multiprocessing_child() -> bool:
    # A new process has no parent_process() yet while it imports the script again.
    importing = getattr(multiprocessing.current_process(), "_inheriting", False)
    return importing or multiprocessing.parent_process() is not None


def publish(place: Place) -> int:
    """Shows `place` to descendants until the file descriptor that this returns is closed."""
    name = " ".join([_FILE_NAME, *map(str, place)])
    # conda's Python is built for a glibc so old that it lacks os.memfd_create.
    file: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), name)
    return file


def inherited_place() -> Place | None:
    """The place of the nearest ancestor in a job, if multiprocessing started this process."""
    global _inherited
    if _inherited is None and is_multiprocessing_child():
        _inherited = next(filter(None, map(_place_of, _ancestors())), None)
    return _inherited


def _ancestors() -> Iterator[Path]:
    process = Path("/proc/self")
    with contextlib.suppress(OSError):
        while parent := re.search(rb"^PPid:\s+([1-9]\d*)", (process / "status").read_bytes(), re.M):
            process = Path("/proc", parent[1].decode())
            yield process


def _place_of(process: Path) -> Place | None:
    # The process may be another user's, and may close any file meanwhile.
    with contextlib.suppress(OSError):
        for file in (process / "fd").iterdir():
            with contextlib.suppress(OSError):
                if found := re.match(rf"/memfd:{_FILE_NAME}((?: \d+){{5}})", str(file.readlink())):
                    return Place(*map(int, found[1].split()))
    return None
