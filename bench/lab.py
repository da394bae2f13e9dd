"""The scaling targets on the lab's links, and the checks that the lab tells the truth."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from bench import one_host
from bench.case import Case, Figures, Row
from bench.peers import launch
from bench.processes import BUILD, ROOT, gradsync, output_of

type Medians = Mapping[str, Figures]

XEON = ROOT / "job/profiles/vgg16-xeon6148.json"
WORKERS = 8
SHRINK = 32
STEPS = 6
FAST_STEP_SECONDS = 0.8
GIGABIT = 10**9

# Each has 480 MB of gradients, and is stretched to a step of 0.6 s. With 3 and 5 workers on
# 10 Gbit/s, their transfers take 0.54 s and 0.64 s.
SHAPED_STEP_SECONDS = 0.6
SHAPES = {"uniform": [6_000_000] * 20, "first-layer": [120_000_000] + [1000] * 19}


def shaped_profile(shape: str) -> Path:
    layers = [
        {"name": f"layer{index}", "forward_ms": 1, "backward_ms": 2, "elements": [elements]}
        for index, elements in enumerate(SHAPES[shape])
    ]
    path = BUILD / "bench" / f"{shape}.json"
    path.write_text(json.dumps({"format": 1, "model": shape, "batch_size": 1, "layers": layers}))
    return path


def replay(profile: Path, workers: int, *flags: object) -> list[dict[str, Any]]:
    return gradsync(
        *("compare", "--profile", profile, "--link", "10gbit", "--shrink", SHRINK),
        *("--workers", workers, "--steps", STEPS, *flags),
    )


def ddp_replay(profile: Path, workers: int, compute_seconds: float) -> Figures:
    lab = launch.Lab(workers, 10 * GIGABIT // SHRINK)
    return launch.ddp_replay(lab, profile, compute_seconds, SHRINK, STEPS)


def at_least(work: str, share: float, least: float) -> Row:
    return Row(work, ours=f"{share:.1%}", target=f"at least {least:.0%}", met=share >= least)


def at_most(work: str, share: float, most: float) -> Row:
    return Row(work, ours=f"{share:.1%}", target=f"at most {most:.1%}", met=share <= most)


def step_row(work: str, ours: float, peer: Figures, least_ratio: float) -> Row:
    return one_host.speed_row(work, 1, "steps", [ours], peer[:1], least_ratio)


SERVERS = ["colocated", "8", "4", "2", "1"]


def published_table() -> Figures:
    """Each efficiency; then the furthest above a bound, and the least and most wire overhead."""
    runs = replay(XEON, WORKERS, "--servers", ",".join(SERVERS))
    overheads = [run["wire_bytes_per_step"] / run["bytes_sent_per_step"] - 1 for run in runs]
    above_bound = max(run["bound_seconds"] / run["step_seconds"] for run in runs)
    return [*(run["efficiency"] for run in runs), above_bound, min(overheads), max(overheads)]


def judge_table(medians: Medians) -> Iterator[Row]:
    *ps, one_server, allreduce, of_bound, least_overhead, most_overhead = medians["ours"]
    yield at_least("allreduce", allreduce, 0.99)
    for servers, efficiency in zip(SERVERS, ps, strict=False):
        yield at_least(f"ps, servers {servers}", efficiency, 0.97)
    yield at_most("ps, servers 1", one_server, 0.6)
    yield at_most("fastest run, of its bound", of_bound, 1)
    yield at_least("least wire bytes over payload", least_overhead, 0)
    yield at_most("most wire bytes over payload", most_overhead, 0.15)


def fast_steps() -> Figures:
    runs = replay(XEON, WORKERS, "--step-time", f"{FAST_STEP_SECONDS}s", "--servers", "colocated,8")
    return [*(run["efficiency"] for run in runs), runs[-1]["step_seconds"]]


def judge_fast(medians: Medians) -> Iterator[Row]:
    colocated, dedicated, allreduce, allreduce_seconds = medians["ours"]
    yield at_least("allreduce", allreduce, 0.95)
    yield step_row("allreduce beside DDP", allreduce_seconds, medians["DDP"], 1.3)
    seconds, late_seconds = medians["DDP"]
    yield at_most("DDP's sleeps late, of its step", late_seconds / seconds, 0.01)
    yield at_least("ps, servers 8", dedicated, 0.9)
    yield at_least("ps, servers colocated", colocated, 0.9)


def shaped_steps(shape: str, workers: int) -> Figures:
    runs = replay(shaped_profile(shape), workers, "--step-time", f"{SHAPED_STEP_SECONDS}s")
    return [run["step_seconds"] for run in runs]


def shaped_ddp(shape: str, workers: int) -> Figures:
    return ddp_replay(shaped_profile(shape), workers, SHAPED_STEP_SECONDS)


def shaped_case(shape: str, summary: str, counts: Sequence[int], least_ratio: float) -> Case:
    def judge(medians: Medians) -> Iterator[Row]:
        for workers in counts:
            for mode, seconds in zip(["ps", "allreduce"], medians[f"ours {workers}"], strict=True):
                peer = medians[f"DDP {workers}"]
                yield step_row(f"{mode}, {workers} workers", seconds, peer, least_ratio)

    programs = {
        f"{name} {workers}": partial(program, shape, workers)
        for workers in counts
        for name, program in [("ours", shaped_steps), ("DDP", shaped_ddp)]
    }
    return Case(shape, summary, programs, judge, "replayed")


def shares_of_bound() -> Figures:
    runs = gradsync("bench", "--workers", WORKERS, "--link", "1gbit", "--sizes", "32MiB")
    return [run["bound_seconds"] / run["seconds"] for run in runs]


def judge_line_rate(medians: Medians) -> Iterator[Row]:
    ps, ring = medians["ours"]
    yield at_least("ring, of the bound", ring, 0.95)
    yield at_least("colocated ps, of the bound", ps, 0.9)


def judge_training(medians: Medians) -> Iterator[Row]:
    samples = launch.RANKS * one_host.BATCH_SIZE
    for mode, ratio in [("allreduce", 1.2), ("ps", 1.05)]:
        yield one_host.speed_row(mode, samples, "samples", medians[mode], medians["DDP"], ratio)


def at_shrink(shrink: int, *flags: object) -> Figures:
    """Each mode's efficiency, then whether each warned."""
    runs = replay(XEON, WORKERS, "--shrink", shrink, *flags)
    return [*(run["efficiency"] for run in runs), *(bool(run["warnings"]) for run in runs)]


def judge_shrink(medians: Medians) -> Iterator[Row]:
    for index, mode in enumerate(["ps", "allreduce"]):
        for pace in ["2.18 s", "0.8 s"]:
            half, full = medians[f"16 at {pace}"], medians[f"32 at {pace}"]
            work = f"{mode} at {pace}, shrink 16 from 32"
            if half[index + 2] or full[index + 2]:
                yield Row(work, ours="warned", target="at most 2.0%, or warns", met=True)
            else:
                yield at_most(work, abs(half[index] - full[index]), 0.02)
        warned = bool(medians["2 at 0.8 s"][index + 2])
        yield Row(f"{mode} at 0.8 s, shrink 2", "warned" if warned else "silent", "warns", warned)


def real_and_replayed() -> Figures:
    """Step times of each mode with real compute, then replaying a profile recorded just before."""
    with tempfile.TemporaryDirectory() as folder:
        output_of([BUILD / "gradsync", "profile", "--model", "vgg16-cifar", "--out", folder])
        job = ("train", "--workers", 2, "--link", "500mbit", "--steps", 8)
        return [
            gradsync(*job, *source, "--mode", mode)[0]["step_seconds"]
            for source in [("--model", "vgg16-cifar"), ("--profile", Path(folder) / "profile.json")]
            for mode in ["ps", "allreduce"]
        ]


def judge_fidelity(medians: Medians) -> Iterator[Row]:
    figures = medians["ours"]
    for mode, real, replayed in zip(["ps", "allreduce"], figures[:2], figures[2:], strict=True):
        work = f"{mode}: {replayed:.3f} s replayed from {real:.3f} s"
        yield at_most(work, abs(replayed / real - 1), 0.1)


FAST = ("--step-time", f"{FAST_STEP_SECONDS}s")
REAL_JOB = ("--workers", "2", "--link", "1gbit")

CASES = [
    Case(
        "table",
        "efficiency of 8 workers replaying VGG16 on a Xeon 6148, at 10 Gbit/s",
        {"ours": published_table},
        judge_table,
        "replayed",
    ),
    Case(
        "fast",
        "the same at 0.8 s a step, beside DDP replaying it on the same links",
        {"ours": fast_steps, "DDP": partial(ddp_replay, XEON, WORKERS, FAST_STEP_SECONDS)},
        judge_fast,
        "replayed",
    ),
    shaped_case(
        "uniform", "equal layers, with transfers as long as compute, beside DDP", [3, 5], 1
    ),
    shaped_case("first-layer", "a huge first layer, which nothing hides, beside DDP", [4], 0.95),
    Case(
        "line-rate",
        "32 MiB between 8 hosts at 1 Gbit/s, unshrunk",
        {"ours": shares_of_bound},
        judge_line_rate,
    ),
    Case(
        "lab-training",
        "vgg16-cifar on 2 workers at 1 Gbit/s, beside PyTorch DDP on the same links",
        {
            "allreduce": partial(one_host.step_seconds, (*REAL_JOB, "--mode", "allreduce")),
            "ps": partial(one_host.step_seconds, (*REAL_JOB, "--mode", "ps")),
            "DDP": partial(one_host.ddp_step_seconds, launch.Lab(launch.RANKS, GIGABIT)),
        },
        judge_training,
    ),
    Case(
        "shrink",
        "whether the shrink changes an efficiency without a warning",
        {
            "16 at 2.18 s": partial(at_shrink, 16),
            "32 at 2.18 s": partial(at_shrink, 32),
            "16 at 0.8 s": partial(at_shrink, 16, *FAST),
            "32 at 0.8 s": partial(at_shrink, 32, *FAST),
            "2 at 0.8 s": partial(at_shrink, 2, *FAST, "--steps", 3),
        },
        judge_shrink,
        "replayed",
    ),
    Case(
        "fidelity",
        "replayed against real vgg16-cifar, on 2 workers at 500 Mbit/s",
        {"ours": real_and_replayed},
        judge_fidelity,
        "replayed",
    ),
]
