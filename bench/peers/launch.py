"""Starts each peer's two processes on this host, and returns the seconds that it measured."""

import contextlib
import os
import socket
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.processes import BUILD, Command, output_of, pinned, started

RANKS = 2
WARMUP_ITERATIONS = 2

STOCK_ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
# gradsync keeps the memory that it frees rather than fault it in again; so may its peers.
ENVIRONMENT = STOCK_ENVIRONMENT | {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


def mpi_allreduce(sizes: Sequence[int], *, stock_malloc: bool = False) -> list[float]:
    """The median time of MPI_Allreduce over shared memory, for each size in bytes.

    Each call allocates scratch space, so large sizes are far slower with malloc's stock settings.
    """
    command: list[object] = ["mpirun", "--use-hwthread-cpus", "--bind-to", "none"]
    command += ["--mca", "pml", "ob1", "--mca", "btl", "sm,self"]
    if os.geteuid() == 0:
        command.append("--allow-run-as-root")
    peer: list[object] = [BUILD / "bench/mpi_allreduce", WARMUP_ITERATIONS]
    for size in sizes:
        peer += [size, _iterations(size)]
    command += ["-n", 1, *pinned(peer, 0, RANKS), ":", "-n", 1, *pinned(peer, 1, RANKS)]
    return _seconds(command, STOCK_ENVIRONMENT if stock_malloc else ENVIRONMENT)


def gloo_allreduce(size: int) -> list[float]:
    """The median time of PyTorch's allreduce over Gloo."""
    return _run_torch("gloo_allreduce", WARMUP_ITERATIONS, size, _iterations(size))


def ddp(batch_size: int, steps: int, learning_rate: float, momentum: float) -> list[float]:
    """The mean time of a step of vgg16-cifar under DistributedDataParallel."""
    return _run_torch("ddp", batch_size, steps, learning_rate, momentum)


def tcp_echo(size: int) -> list[float]:
    """The median time to send `size` bytes over loopback and have them all back."""
    program = BUILD / "bench/tcp_echo"
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        near = stack.enter_context(socket.create_connection(listener.getsockname()))
        # Only the server keeps its end open, so that the client notices if it dies.
        with listener.accept()[0] as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            stack.enter_context(started(pinned([program, "server"], 1, RANKS), stdin=far))
        client = [program, "client", WARMUP_ITERATIONS, size, _iterations(size)]
        return _seconds(pinned(client, 0, RANKS), stdin=near)


def _iterations(size: int) -> int:
    return max(5, min(200, 2**30 // size))


def _seconds(command: Command, env: Mapping[str, str] = ENVIRONMENT, **options: Any) -> list[float]:
    return [float(line) for line in output_of(command, env=env, **options).splitlines()]


def _run_torch(module: str, *arguments: object) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:

        def command(rank: int) -> Command:
            group = [Path(folder) / "store", rank, RANKS]
            program = [sys.executable, "-m", f"bench.peers.{module}", *group, *arguments]
            return pinned(program, rank, RANKS)

        with started(command(1), env=ENVIRONMENT):
            return _seconds(command(0))
