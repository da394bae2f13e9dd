"""The targets of the Python package."""

import json
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench import lab, one_host
from bench.case import Case, Figures, Row
from bench.peers import launch
from bench.processes import BUILD, ROOT, gradsync, output_of

MODES = ["allreduce", "ps"]
TRANSFORMER = ("--", sys.executable, ROOT / "examples/transformer.py")


def python_step_seconds(mode: str) -> Figures:
    settings = [one_host.BATCH_SIZE, one_host.STEPS, one_host.LEARNING_RATE, one_host.MOMENTUM]
    script = (sys.executable, "-m", "bench.vgg_script", *settings)
    (run,) = gradsync("train", *lab.REAL_JOB, "--mode", mode, "--", *script)
    return [run["step_seconds"]]


def judge_training(medians: lab.Medians) -> Iterator[Row]:
    samples = launch.RANKS * one_host.BATCH_SIZE
    for mode, least in zip(MODES, [1.15, 1.0], strict=True):
        ours = medians[f"Python, {mode}"]
        for peer, ratio in [("DDP", least), (f"C++, {mode}", 0.95)]:
            work = f"{mode}, beside {peer.partition(',')[0]}"
            yield one_host.speed_row(work, samples, "samples", ours, medians[peer], ratio)


def real_and_replayed() -> Figures:
    """Step times of 1 and 2 workers in each mode; then the same, replaying a fresh profile."""
    with tempfile.TemporaryDirectory() as folder:
        output_of([BUILD / "gradsync", "profile", "--steps", 16, "--out", folder, *TRANSFORMER])
        profile = Path(folder) / "profile.json"
        job = ("compare", "--workers", "1,2", "--link", "1gbit", "--steps", 16, "--repeats", 1)
        return [
            run["step_seconds"]
            for source in [TRANSFORMER, ("--profile", profile)]
            for run in gradsync(*job, *source)
        ]


def judge_replay(medians: lab.Medians) -> Iterator[Row]:
    names = [f"{mode}-{workers}w" for workers in (1, 2) for mode in ("ps", "allreduce")]
    figures = medians["ours"]
    for name, real, replayed in zip(names, figures[:4], figures[4:], strict=True):
        work = f"{name}: {replayed:.3f} s replayed from {real:.3f} s"
        yield lab.at_most(work, abs(replayed / real - 1), 0.1)


def drift_check_cost(width: int) -> Figures:
    """The share of the training's time that comparing the weights takes, and a step's time."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "figures.json"
        script = (sys.executable, "-m", "bench.drift_script", width, 10, file)
        gradsync("train", "--workers", 2, "--", *script)
        figures: list[float] = json.loads(file.read_text())
    return figures


def judge_drift_check(medians: lab.Medians) -> Iterator[Row]:
    for name, (share, step_seconds) in medians.items():
        yield lab.at_most(f"{name}, {1e3 * step_seconds:.1f} ms a step", share, 0.01)


CASES = [
    Case(
        "python",
        "vgg16-cifar as a script on 2 workers at 1 Gbit/s, beside DDP and the C++ worker",
        {f"Python, {mode}": partial(python_step_seconds, mode) for mode in MODES}
        | {f"C++, {m}": partial(one_host.step_seconds, (*lab.REAL_JOB, "--mode", m)) for m in MODES}
        | {"DDP": partial(one_host.ddp_step_seconds, launch.Lab(launch.RANKS, lab.GIGABIT))},
        judge_training,
    ),
    Case(
        "python-replay",
        "the transformer example's replayed profile against the script, at 1 Gbit/s",
        {"ours": real_and_replayed},
        judge_replay,
        "replayed",
    ),
    Case(
        "python-drift",
        "the share of a step that comparing the ranks' weights takes, on 2 workers",
        {f"MLP of width {width}": partial(drift_check_cost, width) for width in (64, 512, 2048)},
        judge_drift_check,
    ),
]
