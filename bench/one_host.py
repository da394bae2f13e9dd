"""The speed and memory targets on one host."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from bench.case import Case, Figures, Row
from bench.peers import launch
from bench.processes import gradsync

KIB, MIB, GIB = 2**10, 2**20, 2**30

ALLREDUCE = ("--mode", "allreduce", "--workers", "2")
COLOCATED_PS = ("--mode", "ps", "--workers", "2")
DEDICATED_PS = (*COLOCATED_PS, "--servers", "1")
FOUR_WORKER_PS = ("--mode", "ps", "--workers", "4", "--servers", "1")
LONE_WORKER_PS = ("--mode", "ps", "--workers", "1", "--servers", "1", "--transport", "tcp")

ALLREDUCE_BYTES = 256 * MIB
SWEEP_BYTES = [64 * KIB << doublings for doublings in range(13)]
ECHO_BYTES = 512 * MIB
MEMORY_BYTES = GIB
IDLE_BYTES = 4 * KIB

BATCH_SIZE = 32
STEPS = 22
LEARNING_RATE = 0.01
MOMENTUM = 0.9


def push_pull_seconds(job: Sequence[str], sizes: Sequence[int]) -> Figures:
    runs = gradsync("bench", *job, "--sizes", ",".join(map(str, sizes)), "--repeats", 1)
    seconds = {int(run["bytes"]): float(run["seconds"]) for run in runs}
    return [seconds[size] for size in sizes]


def step_seconds(job: Sequence[str]) -> Figures:
    (run,) = gradsync(
        *("train", *job, "--model", "vgg16-cifar", "--threads", 1, "--batch-size", BATCH_SIZE),
        *("--steps", STEPS, "--lr", LEARNING_RATE, "--momentum", MOMENTUM),
    )
    return [float(run["step_seconds"])]


def ddp_step_seconds(lab: launch.Lab | None = None) -> Figures:
    return launch.ddp(lab, BATCH_SIZE, STEPS, LEARNING_RATE, MOMENTUM)


def extra_bytes(job: Sequence[str]) -> Figures:
    """How far a worker's and a server's peaks rise above their idle ones.

    A worker is allowed its tensor. A server only sums chunks, so it is not.
    """
    (idle,) = gradsync("bench", *job, "--sizes", IDLE_BYTES, "--repeats", 1)
    (busy,) = gradsync("bench", *job, "--sizes", MEMORY_BYTES, "--repeats", 1)
    worker, server = (
        int(busy[field]) - int(idle[field])
        for field in ("worker_peak_rss_bytes", "server_peak_rss_bytes")
    )
    return [worker - MEMORY_BYTES, server]


def speed_row(
    work: str, amount: float, unit: str, ours: Figures, peer: Figures, least_ratio: float
) -> Row:
    """Compares the seconds that each side took for `amount` units of work."""
    (our_seconds,), (peer_seconds,) = ours, peer
    ratio = peer_seconds / our_seconds
    return Row(
        work=work,
        ours=f"{amount / our_seconds:.2f} {unit}/s",
        peer=f"{amount / peer_seconds:.2f} {unit}/s",
        ratio=ratio,
        target=f"{least_ratio:.2f}x",
        met=ratio >= least_ratio,
    )


def judge_allreduce(medians: Mapping[str, Figures]) -> Iterator[Row]:
    gigabytes = ALLREDUCE_BYTES / 1e9
    # With malloc tuned MPI runs near the speed of memory, and we ask only to keep up.
    for peer, ratio in [("MPI", 1.5), ("MPI, malloc tuned", 1.0), ("Gloo", 2.5)]:
        yield speed_row(f"beside {peer}", gigabytes, "GB", medians["ours"], medians[peer], ratio)


def judge_sizes(medians: Mapping[str, Figures]) -> Iterator[Row]:
    for size, ours, peer in zip(SWEEP_BYTES, medians["ours"], medians["MPI"], strict=True):
        yield Row(
            work=f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB",
            ours=f"{ours * 1e6:,.0f} us",
            peer=f"{peer * 1e6:,.0f} us",
            ratio=peer / ours,
            target="at most 10% or 100 us slower",
            met=ours <= max(1.1 * peer, peer + 100e-6),
        )


def judge_ps(medians: Mapping[str, Figures]) -> Iterator[Row]:
    yield speed_row("each way", ECHO_BYTES / 1e9, "GB", medians["ours"], medians["echo"], 0.65)


def judge_training(medians: Mapping[str, Figures]) -> Iterator[Row]:
    samples = launch.RANKS * BATCH_SIZE
    for mode, ratio in [("allreduce", 1.1), ("ps", 1.0)]:
        yield speed_row(mode, samples, "samples", medians[mode], medians["DDP"], ratio)


def judge_memory(medians: Mapping[str, Figures]) -> Iterator[Row]:
    def row(work: str, extra: float, most_mib: int) -> Row:
        met = extra <= most_mib * MIB
        return Row(work, ours=f"{extra / MIB:.1f} MiB", target=f"at most {most_mib} MiB", met=met)

    for job, (worker, _) in medians.items():
        yield row(f"worker, {job}", worker, 64)
    yield row("server, dedicated ps", medians["dedicated ps"][1], 128)


def judge_deterministic(medians: Mapping[str, Figures]) -> Iterator[Row]:
    (ordered,), (plain,) = medians["deterministic"], medians["plain"]
    yield Row(
        "push-pull",
        f"{ordered:.3f} s",
        "none",
        met=True,
        peer=f"{plain:.3f} s",
        ratio=plain / ordered,
    )


CASES = [
    Case(
        "allreduce",
        "256 MiB between 2 ranks, beside MPI_Allreduce and PyTorch's Gloo",
        {
            "ours": partial(push_pull_seconds, ALLREDUCE, [ALLREDUCE_BYTES]),
            "MPI": partial(launch.mpi_allreduce, [ALLREDUCE_BYTES], stock_malloc=True),
            "MPI, malloc tuned": partial(launch.mpi_allreduce, [ALLREDUCE_BYTES]),
            "Gloo": partial(launch.gloo_allreduce, ALLREDUCE_BYTES),
        },
        judge_allreduce,
    ),
    Case(
        "sizes",
        "allreduce of 64 KiB to 256 MiB between 2 ranks, beside MPI_Allreduce with malloc tuned",
        {
            "ours": partial(push_pull_seconds, ALLREDUCE, SWEEP_BYTES),
            "MPI": partial(launch.mpi_allreduce, SWEEP_BYTES),
        },
        judge_sizes,
    ),
    Case(
        "ps",
        "512 MiB between 1 worker and 1 dedicated server, beside a raw TCP echo",
        {
            "ours": partial(push_pull_seconds, LONE_WORKER_PS, [ECHO_BYTES]),
            "echo": partial(launch.tcp_echo, ECHO_BYTES),
        },
        judge_ps,
    ),
    Case(
        "training",
        "vgg16-cifar on 2 workers of 1 thread at batch 32, beside PyTorch DDP",
        {
            "allreduce": partial(step_seconds, ALLREDUCE),
            "ps": partial(step_seconds, COLOCATED_PS),
            "DDP": ddp_step_seconds,
        },
        judge_training,
    ),
    Case(
        "memory",
        "peak memory of 2 workers with a 1 GiB tensor, above the idle process and the tensor",
        {
            "allreduce": partial(extra_bytes, ALLREDUCE),
            "colocated ps": partial(extra_bytes, COLOCATED_PS),
            "dedicated ps": partial(extra_bytes, DEDICATED_PS),
        },
        judge_memory,
    ),
    Case(
        "deterministic",
        "256 MiB between 4 workers and 1 dedicated server, with --deterministic and without",
        {
            "deterministic": partial(
                push_pull_seconds, (*FOUR_WORKER_PS, "--deterministic"), [ALLREDUCE_BYTES]
            ),
            "plain": partial(push_pull_seconds, FOUR_WORKER_PS, [ALLREDUCE_BYTES]),
        },
        judge_deterministic,
    ),
]
