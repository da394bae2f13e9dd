"""Starts each peer's processes, here or in a lab, and returns the seconds that it measured."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.processes import BUILD, Command, MeasurementError, output_of, pinned, started

RANKS = 2
WARMUP_ITERATIONS = 2

STOCK_ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
# gradsync keeps the memory that it frees rather than fault it in again; so may its peers.
ENVIRONMENT = STOCK_ENVIRONMENT | {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


@dataclass(frozen=True)
class Lab:
    """The same hosts and links as `gradsync --link` builds."""

    hosts: int
    bits_per_second: int

    @contextlib.contextmanager
    def built(self) -> Iterator[list[Command]]:
        """Yields, for each host, the words that run a command on it."""
        internal = [BUILD / "gradsync", "internal"]
        command = [*internal, "lab", self.hosts, self.bits_per_second // 8]
        with started(command, stdout=subprocess.PIPE) as keeper:
            if keeper.stdout is None or keeper.stdout.readline() != "ready\n":
                raise MeasurementError("the lab did not start")
            yield [
                [*internal, "enter", keeper.pid, f"host{index}", "env", "GLOO_SOCKET_IFNAME=eth0"]
                for index in range(self.hosts)
            ]


def on_two_ranks(program: Command, *options: str) -> Command:
    """The mpirun command, with these `options`, that gives each rank half of the CPUs."""
    command = ["mpirun", "--use-hwthread-cpus", "--bind-to", "none", *options]
    if os.geteuid() == 0:
        command.append("--allow-run-as-root")
    return [*command, "-n", 1, *pinned(program, 0, RANKS), ":", "-n", 1, *pinned(program, 1, RANKS)]


def mpi_allreduce(sizes: Sequence[int], *, stock_malloc: bool = False) -> list[float]:
    """The median time of MPI_Allreduce over shared memory, for each size in bytes.

    Each call allocates scratch space, so large sizes are far slower with malloc's stock settings.
    """
    peer: list[object] = [BUILD / "bench/mpi_allreduce", WARMUP_ITERATIONS]
    for size in sizes:
        peer += [size, _iterations(size)]
    command = on_two_ranks(peer, "--mca", "pml", "ob1", "--mca", "btl", "sm,self")
    return _seconds(command, STOCK_ENVIRONMENT if stock_malloc else ENVIRONMENT)


def gloo_allreduce(size: int) -> list[float]:
    """The median time of PyTorch's allreduce over Gloo."""
    return _run_torch(None, "gloo_allreduce", WARMUP_ITERATIONS, size, _iterations(size))


def ddp(lab: Lab | None, batch_size: int, steps: int, rate: float, momentum: float) -> list[float]:
    """The mean time of a step of vgg16-cifar under DistributedDataParallel."""
    return _run_torch(lab, "ddp", batch_size, steps, rate, momentum)


def ddp_replay(lab: Lab, profile: Path, seconds: float, shrink: int, steps: int) -> list[float]:
    """The same for a profile stretched to `seconds` of compute, and how late its sleeps ended."""
    return _run_torch(lab, "ddp_replay", profile, seconds, shrink, steps)


def graphsage(graph: Path, steps: int) -> list[float]:
    """The mean time of a step in one process, on a whole graph from gradsync's cache."""
    return _seconds([sys.executable, "-m", "bench.peers.graphsage", graph, steps])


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


def _run_torch(lab: Lab | None, module: str, *arguments: object) -> list[float]:
    with contextlib.ExitStack() as stack:
        store = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "store"
        hosts: Sequence[Command] = stack.enter_context(lab.built()) if lab else [[]] * RANKS
        ranks = len(hosts)

        def command(rank: int) -> Command:
            program = [sys.executable, "-m", f"bench.peers.{module}", store, rank, ranks]
            line = [*hosts[rank], *program, *arguments]
            # Like gradsync's, ranks are pinned where they fit.
            return pinned(line, rank, ranks) if ranks <= len(os.sched_getaffinity(0)) else line

        for rank in range(1, ranks):
            stack.enter_context(started(command(rank), env=ENVIRONMENT))
        return _seconds(command(0))
