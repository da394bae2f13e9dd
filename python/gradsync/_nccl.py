"""What gradsync's NCCL communicator must know of PyTorch's, with which it shares a GPU.

NCCL can deadlock unless the kernels of all communicators have one order on every rank. Streams
that wait for each other give them one. From 2.26, so does the order of the calls, provided that
NCCL_LAUNCH_ORDER_IMPLICIT is set and one copy of the library serves both communicators.

PyTorch is never imported here: a script that has a process group has done that.
"""

import ctypes
import functools
import os
import sys
from typing import Any

_IMPLICIT_ORDER = "NCCL_LAUNCH_ORDER_IMPLICIT"
_FIRST_VERSION_WITH_IMPLICIT_ORDER = 22600


def _process_groups() -> list[Any]:
    dist: Any = sys.modules.get("torch.distributed")
    if not hasattr(dist, "is_initialized") or not dist.is_initialized():
        return []
    return list(dist.distributed_c10d._world.pg_map)


def has_process_group() -> bool:
    """Whether PyTorch may launch NCCL kernels that wait for other ranks."""
    return any(
        group.size() > 1 and "nccl" in sys.modules["torch.distributed"].get_backend_config(group)
        for group in _process_groups()
    )


def has_started() -> bool:
    """Whether a process group may have a communicator, so that NCCL has read its variables."""
    torch: Any = sys.modules.get("torch")
    backends = [
        group._get_backend(torch.device("cuda"))
        for group in _process_groups()
        if "cuda:nccl" in torch.distributed.get_backend_config(group)
    ]
    # PyTorch 2.5 cannot tell.
    return any(not hasattr(each, "_is_initialized") or each._is_initialized() for each in backends)


def ask_for_implicit_order() -> None:
    """NCCL reads the variable once, so after PyTorch has begun to use NCCL it would mislead."""
    if _shared_version() >= _FIRST_VERSION_WITH_IMPLICIT_ORDER and not _process_groups():
        os.environ.setdefault(_IMPLICIT_ORDER, "1")


def has_implicit_order() -> bool:
    """Whether the order of the calls is enough."""
    is_set = os.environ.get(_IMPLICIT_ORDER) == "1"
    return is_set and _shared_version() >= _FIRST_VERSION_WITH_IMPLICIT_ORDER


@functools.cache
def _shared_version() -> int:
    """That of the NCCL which PyTorch has loaded, or 0 unless gradsync would use the same copy."""
    try:
        ours = ctypes.CDLL("libnccl.so.2", os.RTLD_NOLOAD).ncclGetVersion
        theirs = ctypes.CDLL(sys.modules["torch._C"].__file__).ncclGetVersion
    except (OSError, AttributeError):
        return 0
    if ctypes.cast(ours, ctypes.c_void_p).value != ctypes.cast(theirs, ctypes.c_void_p).value:
        return 0
    version = ctypes.c_int()
    ours(ctypes.byref(version))
    return version.value
