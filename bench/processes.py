"""Runs the processes that a case measures."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
TIMEOUT_SECONDS = 3600  # `accuracy` is slow where the CPU emulates bf16.

type Command = Sequence[object]


class MeasurementError(Exception):
    """A program failed or computed a wrong result, so it has no figure."""


@contextlib.contextmanager
def started(command: Command, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Starts a process that does not outlive the block. `options` go to Popen."""
    options.setdefault("stdin", subprocess.DEVNULL)
    try:
        process = subprocess.Popen([str(word) for word in command], text=True, **options)
    except OSError as error:
        raise MeasurementError(f"cannot start {command[0]}: {error.strerror}") from error
    with process:
        try:
            yield process
        finally:
            # Unlike SIGKILL, this lets a launcher end its own children.
            process.terminate()


def output_of(command: Command, **options: Any) -> str:
    """Runs a command to its end. Its stderr is shown only if it fails."""
    line = shlex.join(map(str, command))
    with started(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        try:
            output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired as error:
            raise MeasurementError(f"{line} took over {TIMEOUT_SECONDS} s") from error
    if process.returncode != 0:
        raise MeasurementError(f"{line} ended with status {process.returncode}\n{errors.rstrip()}")
    return output


def gradsync(*arguments: object) -> list[dict[str, Any]]:
    """The runs of a gradsync command's result document, every one of them sound."""
    with tempfile.TemporaryDirectory() as folder:
        # Without --out, training on real data would leave its weights in the current folder.
        out = ["--out", folder] if arguments[0] == "train" and "--data" in arguments else []
        output = output_of([BUILD / "gradsync", arguments[0], "--json", *out, *arguments[1:]])
    runs: list[dict[str, Any]] = json.loads(output)["runs"]
    for run in runs:
        if run["status"] != "ok":
            raise MeasurementError(f"{run['id']} failed: {run['error']}")
        if int(run.get("wrong_elements", 0)) != 0:
            raise MeasurementError(f"{run['id']} got {run['wrong_elements']} elements wrong")
        for warning in run["warnings"]:
            # Any other distortion counts against gradsync, and is only shown.
            if warning["code"] in {"baseline_distorted", "beyond_bound", "links_bypassed"}:
                raise MeasurementError(f"{run['id']}: {warning['message']}")
            print(f"warning: {run['id']}: {warning['message']}", file=sys.stderr)
    return runs


def fashion_mnist() -> Path:
    for line in output_of(["dpkg", "--listfiles", "dataset-fashion-mnist"]).splitlines():
        if "train-images" in line:
            return Path(line).parent
    raise MeasurementError("Debian's dataset-fashion-mnist has no training images")


def pinned(command: Command, rank: int, ranks: int) -> Command:
    """Confines a command to one rank's even share of the CPUs that this process may use."""

    def core_of(cpu: int) -> str:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")
        return siblings.read_text() if siblings.exists() else ""

    # With a core's hardware threads side by side, they fall to the same rank.
    cpus = sorted(os.sched_getaffinity(0), key=lambda cpu: (core_of(cpu), cpu))
    count = len(cpus) // ranks
    if count == 0:
        raise MeasurementError(f"{ranks} ranks need a CPU each, and there are {len(cpus)}")
    share = cpus[rank * count : (rank + 1) * count]
    return ["taskset", "--cpu-list", ",".join(map(str, share)), *command]
