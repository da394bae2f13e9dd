"""What the check knows of this machine, and the environments that its processes get."""

import os
import socket
import sys
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_check.steps import Process

ARCHIVE = Path(__file__).resolve().parents[1]
# Where a wheel has its libraries.
_LIBRARIES = "gradsync/lib/"

# The ranks stay on this host, even within a scheduler's job.
_OF_A_LAUNCHER = ("SLURM_", "PBS_", "OMPI_COMM_WORLD_", "TORCHELASTIC_", "MASTER_", "GRADSYNC_MODE")
_OF_A_RANK = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
# One host needs no network.
_ON_LOOPBACK = {
    "NCCL_IB_DISABLE": "1",
    "NCCL_NET_PLUGIN": "none",
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "MASTER_ADDR": "127.0.0.1",
}


@dataclass(frozen=True)
class Machine:
    scratch: Path
    is_rehearsal: bool
    gpus: int = 1  # A rehearsal takes the paths of one GPU.

    @property
    def device(self) -> str:
        """Where PyTorch must compute."""
        return "cpu" if self.is_rehearsal else "cuda"

    @property
    def site(self) -> Path:
        """Where the wheel is installed."""
        return self.scratch / "site"

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def unpack_libraries(self) -> None:
        """The archive's programs share the wheel's, whether or not pip can install it."""
        with zipfile.ZipFile(find_wheel()) as wheel:
            names = [name for name in wheel.namelist() if name.startswith(_LIBRARIES)]
            wheel.extractall(self.scratch, names)

    def for_python(self) -> dict[str, str]:
        """The user's own environment, with the wheel."""
        environment = _inherited()
        _extend(environment, "PYTHONPATH", before=[self.site])
        if self.is_rehearsal:
            environment["CUDA_VISIBLE_DEVICES"] = ""
        return environment

    def for_cxx(self) -> dict[str, str]:
        """That of the archive's own programs, which a rehearsal runs on the double."""
        environment = _inherited() | {"TRANSPORT": "auto", "GTEST_BRIEF": "1"}
        own = [self.scratch / _LIBRARIES]
        if self.is_rehearsal:
            own.append(ARCHIVE / "double")
            environment |= {"GPU_DOUBLE_GPUS": "1", "GPU_DOUBLE_NCCL_VERSION": "22602"}
            environment.pop("CUDA_VISIBLE_DEVICES", None)
        _extend(environment, "LD_LIBRARY_PATH", before=own)
        return with_nccl(environment)

    def ranks(
        self, count: int, words: Sequence[object], environment: Mapping[str, str], *, nccl: bool
    ) -> list[Process]:
        """A job's processes, with variables like those that torchrun gives.

        NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
        """
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        common = {**environment, **_ON_LOOPBACK, "MASTER_PORT": str(port)}
        common["MEETING_FOLDER"] = str(self.new_folder())
        processes = []
        for rank in range(count):
            place = (rank, count, rank % self.gpus, min(count, self.gpus))
            own = dict(zip(_OF_A_RANK, map(str, place), strict=True))
            if nccl and count > self.gpus:
                own |= {"NCCL_NET": "Socket", "NCCL_HOSTID": f"host{rank}"}
            processes.append(Process(words, common | own))
        return processes


def find_wheel() -> Path:
    (wheel,) = ARCHIVE.glob("*.whl")
    return wheel


def with_nccl(environment: Mapping[str, str]) -> dict[str, str]:
    """Lets a program that has not imported PyTorch find the NCCL that pip installed with it."""
    folders = [Path(entry, "nvidia/nccl/lib") for entry in sys.path if Path(entry).is_absolute()]
    folders += [Path("/usr/local/cuda/lib64"), Path("/usr/local/cuda/lib")]
    extended = dict(environment)
    having = [each for each in folders if (each / "libnccl.so.2").exists()]
    _extend(extended, "LD_LIBRARY_PATH", after=having)
    return extended


def _inherited() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_OF_A_LAUNCHER) and name not in _OF_A_RANK
    }
    return {"NCCL_DEBUG": "WARN", **kept, "PYTHONUNBUFFERED": "1"}


def _extend(
    environment: dict[str, str], name: str, before: Sequence[Path] = (), after: Sequence[Path] = ()
) -> None:
    entries = [*map(str, before), environment.get(name, ""), *map(str, after)]
    environment[name] = ":".join(filter(None, entries))
