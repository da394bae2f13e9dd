"""The part that runs the wheel's `gradsync` command, on the examples as they are."""

import dataclasses
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

from gpu_check.machine import ARCHIVE, Machine, with_nccl
from gpu_check.steps import FAILED, OK, Part, Process


class _WrongResultError(Exception):
    """A command succeeded, but did not do what it should."""


def check_commands(part: Part, machine: Machine) -> None:
    def command(
        flags: str, example: str, describe: Callable[[Path, str], str], *more: object
    ) -> Path:
        """Gives the folder of the command's result, which `describe` checks."""
        out = machine.new_folder()
        words = [machine.site / "bin/gradsync", *flags.split(), *more, "--out", out]
        environment = machine.for_python()
        if example:
            words += ["--", sys.executable, ARCHIVE / "examples" / example]
        else:
            environment = with_nccl(environment)
        title = f"{flags} {example}".strip()
        outcome = part.run(title, 100 * part.patience, [Process(words, environment)])
        description = ""
        if outcome.verdict == OK:
            try:
                description = describe(out, outcome.output)
            except (_WrongResultError, OSError, LookupError, ValueError) as error:
                output = f"{outcome.output}{error!r}"
                outcome = dataclasses.replace(outcome, verdict=FAILED, output=output)
        part.judge(title, outcome)
        part.report.detail(description)
        return out

    def runs_of(*modes: str, device: str = machine.device) -> Callable[[Path, str], str]:
        return lambda out, _: _describe_runs(out, set(modes), device)

    def losses_fall(out: Path, output: str) -> str:
        losses = [float(each) for each in re.findall(r"step \d+ loss (\S+)", output)]
        if not losses[-1] < losses[0]:
            raise _WrongResultError(f"the loss went from {losses[0]} to {losses[-1]}")
        return _describe_runs(out, {"ps"}, machine.device)

    both = ("ps", "allreduce")
    # On a GPU, the default number of workers is part of what is checked.
    workers = ("--workers", 2, "--steps", 3) if machine.is_rehearsal else ()
    command("compare --repeats 1", "transformer.py", runs_of(*both), *workers)
    profile = command("profile", "cnn.py", _describe_profile) / "profile.json"
    predict = "predict --workers 8 --link 25gbit --algorithm ring"
    command(predict, "", runs_of(*both, device=""), "--profile", profile)
    command("train --mode ps --workers 2", "ddp.py", losses_fall)
    command(f"bench --workers 2 --sizes 1MiB --device {machine.device}", "", runs_of(*both))


def _describe_runs(out: Path, modes: set[str], device: str) -> str:
    """Checks that there is a run of each mode, and that all ran on `device` if that is given."""
    runs = json.loads((out / "result.json").read_text())["runs"]
    if missing := modes - {run["mode"] for run in runs if run["status"] == "ok"}:
        raise _WrongResultError(f"there is no run of {min(missing)}")
    lines = []
    for run in runs:
        if device and run["device"] != device:
            raise _WrongResultError(f"{run['id']} ran on {run['device']!r}, and not on {device}")
        seconds = run["step_seconds"] or run["seconds"]
        warnings = "".join(f", {each['code']}" for each in run["warnings"])
        lines.append(f"{run['id']}: {1e3 * seconds:.2f} ms ({run['source']}){warnings}")
    return "\n".join(lines)


def _describe_profile(out: Path, _output: str) -> str:
    layers = json.loads((out / "profile.json").read_text())["layers"]
    forward, backward = (
        sum(layer.get(field, 0) for layer in layers) for field in ("forward_ms", "backward_ms")
    )
    if len(layers) < 2 or not forward > 0 or not backward > 0:
        raise _WrongResultError(f"the profile lacks layers or times: {layers}")
    return f"{len(layers)} layers: forward {forward:.2f} ms, backward {backward:.2f} ms"
