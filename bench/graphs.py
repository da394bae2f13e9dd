"""The targets of the graph model."""

import os
import statistics
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from bench import lab, one_host
from bench.case import Case, Figures, Row
from bench.peers import launch
from bench.processes import MeasurementError, gradsync

MODES = ["ps", "allreduce"]
SIZES = [100_000, 1_000_000]
STEPS = 12
MIB = 2**20
TCP_PAYLOAD_SHARE = 0.956

MODELS = {
    "2 layers of 16": ("--nodes", 400_000),
    "3 layers of 64": ("--nodes", 200_000, "--layers", 3, "--hidden", 64),
    "3 layers of 256": ("--nodes", 40_000, "--layers", 3, "--hidden", 256),
}


@cache
def own_cache() -> tempfile.TemporaryDirectory[str]:
    """Keeps gigabytes out of the user's cache, and goes when the process ends."""
    folder = tempfile.TemporaryDirectory()
    os.environ["GRADSYNC_CACHE"] = folder.name
    return folder


def train(*flags: object) -> dict[str, Any]:
    own_cache()
    (run,) = gradsync("train", "--model", "graphsage", *flags)
    return run


def timed(*flags: object) -> dict[str, Any]:
    return train("--steps", STEPS, "--eval-every", 0, *flags)


def cora_accuracy(mode: str, pipeline: str) -> Figures:
    if "CORA" not in os.environ:
        raise MeasurementError("set CORA to a folder that holds Cora in OGB's raw layout")
    job = ("--data", os.environ["CORA"], "--workers", 4, "--partition", "random", "--mode", mode)
    return [train(*job, "--pipeline", pipeline, "--seed", s)["test_accuracy"] for s in range(5)]


def judge_cora(medians: lab.Medians) -> Iterator[Row]:
    for name, seeds in medians.items():
        work = f"{name}: seeds from {min(seeds):.1%} to {max(seeds):.1%}"
        yield lab.at_least(work, statistics.mean(seeds), 0.78)


def pipelining_gain(mode: str, model: str, link_share: float) -> Figures:
    """On the link that carries a step's traffic in `link_share` times its compute.

    Then that link's Mbit/s, and the exact step's waiting over its compute.
    """
    flags = (*MODELS[model], "--workers", 2, "--mode", mode)
    unhindered = timed(*flags)
    bits = 8 * unhindered["bytes_sent_per_step"] / TCP_PAYLOAD_SHARE
    megabits = round(bits / (link_share * unhindered["compute_seconds"]) / 1e6)
    exact, pipelined = (
        timed(*flags, "--link", f"{megabits}mbit", "--steps", 20, "--pipeline", choice)
        for choice in ["off", "on"]
    )
    share = exact["exposed_comm_seconds"] / exact["compute_seconds"]
    return [exact["step_seconds"] / pipelined["step_seconds"], megabits, share]


def judge_pipeline(medians: lab.Medians) -> Iterator[Row]:
    for name, (gain, megabits, share) in medians.items():
        work = f"{name}, {megabits:.0f} Mbit/s, where exact steps wait {share:.2f}x their compute"
        yield Row(work, f"{gain:.2f}x", "1.70x", gain >= 1.7)


def seconds_and_memory(nodes: int, *flags: object) -> Figures:
    run = timed("--nodes", nodes, "--edges", 10 * nodes, *flags)
    if run["losses"][-1] >= run["losses"][0]:
        raise MeasurementError(f"the loss on {nodes} nodes did not fall")
    return [run["step_seconds"], run["worker_peak_rss_bytes"] / MIB]


def pytorch_seconds(nodes: int) -> Figures:
    pattern = f"*/synthetic-{nodes}-*/whole/*.safetensors"
    if not any(Path(own_cache().name).glob(pattern)):
        seconds_and_memory(nodes, "--workers", 1)
    return launch.graphsage(next(Path(own_cache().name).glob(pattern)), STEPS)


def judge_scale(medians: lab.Medians) -> Iterator[Row]:
    for nodes in SIZES:
        ours, peer = medians[f"ours, {nodes}"], medians[f"PyTorch, {nodes}"]
        yield one_host.speed_row(f"{nodes} nodes", nodes, "nodes", ours[:1], peer, 1.0)
    small, large = (medians[f"ours, {nodes}"][1] for nodes in SIZES)
    work = f"memory from {small:.0f} to {large:.0f} MiB"
    yield Row(work, f"{large / small:.1f} times", "at most 12", large <= 12 * small)
    for mode in MODES:
        peak = medians[f"4 parts, {mode}"][1]
        yield lab.at_most(f"a worker's {peak:.0f} MiB of 4, by {mode}", peak / large, 0.5)


def pipeline_case(name: str, link_share: float) -> Case:
    return Case(
        name,
        f"a graph pipelined beside exact, on lab links that take {link_share} times its compute",
        {
            f"{model}, {mode}": partial(pipelining_gain, mode, model, link_share)
            for model in MODELS
            for mode in MODES
        },
        judge_pipeline,
    )


CASES = [
    Case(
        "cora",
        "test accuracy on 4 random partitions of the folder $CORA, as the mean of 5 seeds",
        {f"{m}, pipeline {p}": partial(cora_accuracy, m, p) for m in MODES for p in ["off", "on"]},
        judge_cora,
    ),
    pipeline_case("pipeline", 1.0),
    pipeline_case("pipeline-slow", 1.2),
    Case(
        "graph-scale",
        "speed beside PyTorch, and memory, on graphs with 10 edges for each node",
        {f"ours, {n}": partial(seconds_and_memory, n, "--workers", 1) for n in SIZES}
        | {f"PyTorch, {n}": partial(pytorch_seconds, n) for n in SIZES}
        | {
            f"4 parts, {m}": partial(seconds_and_memory, SIZES[-1], "--workers", 4, "--mode", m)
            for m in MODES
        },
        judge_scale,
    ),
]
