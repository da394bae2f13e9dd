"""A rank that fails if a process of its job listens beyond loopback.

The job's processes are those that have this one's JOB_MARK in their environment.
"""

import contextlib
import ipaddress
import os
import struct
from pathlib import Path

import numpy as np

import gradsync

_LISTENING = "0A"


def sockets_of_the_job() -> dict[str, str]:
    """The command that owns each socket, by its inode."""
    mark = f"JOB_MARK={os.environ['JOB_MARK']}".encode()
    owners = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark not in (process / "environ").read_bytes().split(b"\0"):
                continue
            for file in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    inode = str(file.readlink()).removeprefix("socket:[").removesuffix("]")
                    owners[inode] = (process / "comm").read_text().strip()
    return owners


def listeners() -> list[tuple[str, ipaddress.IPv4Address | ipaddress.IPv6Address]]:
    owners = sockets_of_the_job()
    found = []
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, _, state, *_, inode = line.split()[:10]
            if state == _LISTENING and inode in owners:
                words = [int(local[at : at + 8], 16) for at in range(0, local.index(":"), 8)]
                address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
                found.append((owners[inode], getattr(address, "ipv4_mapped", None) or address))
    return found


gradsync.init()
for _ in range(3):
    assert (gradsync.sum(np.ones(200_000)) == gradsync.size()).all()
    gradsync.end_step()
found = listeners()
assert found, "the coordinator's listener was not seen"
assert all(address.is_loopback for _, address in found), found
gradsync.barrier()
