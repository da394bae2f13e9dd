"""The parts that train with this machine's PyTorch, under DDP and under gradsync."""

import json
import math
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpu_check.cases import DDP, HOOK, VARIANTS, Case, Trained
from gpu_check.machine import Machine
from gpu_check.steps import FAILED, NOT_RUN, OK, Outcome, Part

# How far a loss may be from DDP's, as a share of the first. Kernels may add in any order, and 16
# bits magnify that.
_TOLERANCES = {
    "cnn.py": 1e-3,
    "transformer.py": 1e-3,
    "ddp.py": 1e-3,
    "own_collectives": 1e-3,
    "side_stream": 1e-3,
    "runs_ahead": 1e-3,
    "scaled_float16": 1e-2,
    "timed_transformer": 1e-2,
}
_TIMED = "timed_transformer"
_CASE_SECONDS = 50
_MOST_LAUNCHES = 4


@dataclass(frozen=True)
class Setup:
    """How gradsync and DDP communicate, and what they train."""

    workers: int
    mode: str
    algorithm: str
    backend: str  # DDP's.
    scripts: tuple[str, ...]
    variables: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        if self.workers == 1:
            return f"1 worker, beside DDP on {self.backend}"
        way = self.mode if self.algorithm == "auto" else f"{self.mode} by {self.algorithm}"
        given = "".join(f", {name}={value}" for name, value in self.variables.items())
        return f"{way} on {self.workers} workers, beside DDP on {self.backend}{given}"


def check_losses(part: Part, machine: Machine) -> None:
    setups = _setups(machine, 2, tuple(script for script in _TOLERANCES if script != _TIMED))
    # As under an NCCL that cannot order the kernels of two communicators.
    unordered = {"NCCL_LAUNCH_ORDER_IMPLICIT": "0"}
    setups += [
        replace(setup, scripts=("own_collectives",), variables=unordered)
        for setup in setups
        if setup.algorithm == "nccl"
    ]
    _check(part, machine, setups)


def check_timing(part: Part, machine: Machine) -> None:
    alone = Setup(1, "allreduce", "auto", "gloo" if machine.is_rehearsal else "nccl", (_TIMED,))
    setups = [alone, *_setups(machine, max(2, machine.gpus), (_TIMED,))]
    # Each launch takes seconds to import PyTorch, and `check_losses` rehearses several workers.
    _check(part, machine, setups[:1] if machine.is_rehearsal else setups)


def _setups(machine: Machine, workers: int, scripts: tuple[str, ...]) -> list[Setup]:
    """Ranks that share a GPU can use NCCL only by a trick, so the first two do without it."""
    backend = "nccl" if workers <= machine.gpus else "gloo"
    setups = [
        Setup(workers, "ps", "auto", backend, scripts),
        Setup(workers, "allreduce", "ring", backend, scripts),
    ]
    if not machine.is_rehearsal:
        setups.append(Setup(workers, "allreduce", "nccl", "nccl", scripts))
    return setups


def _check(part: Part, machine: Machine, setups: Sequence[Setup]) -> None:
    for index, setup in enumerate(setups):
        cases = [
            Case(script, variant)
            for script in setup.scripts
            for variant in ((DDP, HOOK) if script == "ddp.py" else VARIANTS)
        ]
        began = time.monotonic()
        # Starting the ranks takes about as long as two scripts.
        costs = [2 + len(each.scripts) for each in setups[index:]]
        deadline = began + part.seconds_left() * costs[0] / sum(costs)
        results = _train(part, machine, setup, cases, deadline)
        judged = {case: judge(case, results, setup, machine.device) for case in cases}
        verdict = OK if all(passed for passed, _ in judged.values()) else FAILED
        frameworks = "".join({f" ({each.framework})" for each in results.values()})
        outcome = Outcome(verdict if results else NOT_RUN, seconds=time.monotonic() - began)
        part.judge(f"{setup}{frameworks}", outcome)
        for script in setup.scripts:
            own = [
                f"{it.variant} {text}" for it, (_, text) in judged.items() if it.script == script
            ]
            part.report.detail(f"{script}: {'; '.join(own)}")


def _train(
    part: Part, machine: Machine, setup: Setup, cases: Sequence[Case], deadline: float
) -> dict[Case, Trained]:
    """One launch runs all the cases. If one of them ends it, another launch runs the rest."""
    # TF32 would make a difference in the last bit into one in the tenth.
    variables = {"GRADSYNC_MODE": setup.mode, "NVIDIA_TF32_OVERRIDE": "0", "OMP_NUM_THREADS": "1"}
    environment = machine.for_python() | variables | dict(setup.variables)
    results: dict[Case, Trained] = {}
    pending = list(cases)
    for _ in range(_MOST_LAUNCHES):
        file = machine.new_folder() / "results.jsonl"
        file.touch()
        words = [sys.executable, "-m", "gpu_check.rank", "--results", file, *pending]
        words += ["--backend", setup.backend, "--algorithm", setup.algorithm]
        words += ["--device", machine.device, "--seconds", _CASE_SECONDS * part.patience]
        words += ["--small"] if machine.is_rehearsal else []
        ranks = machine.ranks(setup.workers, words, environment, nccl=setup.backend == "nccl")
        outcome = part.run(str(setup), deadline - time.monotonic(), ranks)
        finished = [Trained(**json.loads(line)) for line in file.read_text().splitlines()]
        results |= zip(pending, finished, strict=False)
        del pending[: len(finished)]
        if outcome.verdict not in (OK, NOT_RUN):
            part.judge(f"{setup}: {pending[0] if pending else 'the exit'}", outcome)
        pending = after_failure(pending)
        if not pending or outcome.verdict == NOT_RUN:
            break
    return results


def after_failure(pending: Sequence[Case]) -> list[Case]:
    """Drops the first case, and puts last those that are likely to fail as it did."""
    return sorted(
        pending[1:],
        key=lambda case: case.script == pending[0].script or case.variant == pending[0].variant,
    )


def judge(
    case: Case, results: Mapping[Case, Trained], setup: Setup, device: str
) -> tuple[bool, str]:
    """Whether a case trained as DDP did, and its figures or its fault."""
    trained, reference = results.get(case), results.get(Case(case.script, DDP))
    if trained is None:
        return False, "DID NOT FINISH"
    if trained.device != device:
        return False, f"TRAINED ON {trained.device}"
    if len(trained.losses) < 2 or not all(map(math.isfinite, trained.losses)):
        return False, "HAS NO FINITE LOSSES"
    figure = "" if trained.step_seconds is None else f"{1e3 * trained.step_seconds:.1f} ms a step, "
    if trained.ran_ahead is not None:
        figure = "runs ahead, " if trained.ran_ahead else "waits, "
        if not trained.ran_ahead and (setup.algorithm, case.variant) == ("nccl", "backward"):
            return False, "WAITS FOR THE GPU"
    if case.variant == DDP:
        return True, f"{figure}loss {trained.losses[0]:.3f} to {trained.losses[-1]:.3f}"
    if reference is None or len(reference.losses) != len(trained.losses):
        return False, "HAS NO REFERENCE"
    pairs = zip(trained.losses, reference.losses, strict=True)
    gap = max(abs(ours - theirs) for ours, theirs in pairs) / reference.losses[0]
    if gap <= _TOLERANCES[case.script]:
        return True, f"{figure}off by {gap:.1g}"
    return False, f"{figure}DIFFERS by {gap:.1g}"
