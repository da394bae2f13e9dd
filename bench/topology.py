"""What following the layout gains, and what staleness does."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from bench.case import Case, Figures, Row
from bench.compression import ratio_row
from bench.lab import XEON, at_least, at_most
from bench.processes import fashion_mnist, gradsync

type Medians = Mapping[str, Figures]

MEBIBYTE = 1 << 20
# The share of a link's rate that is TCP's payload.
PAYLOAD = 1448 / 1514
# Two cores also carry what stays within the hosts, which is several times what crosses a link.
LINK, LINK_BYTES_PER_SECOND = "400mbit", 50e6
TWO_HOSTS = ("--workers", 8, "--workers-per-host", 4, "--link", LINK)
TWO_RACKS = ("--workers", 8, "--workers-per-host", 2, "--hosts-per-rack", 2, "--link", "1gbit")
TWO_RACKS_SLOW = (*TWO_RACKS, "--uplink", "200mbit")

FIXED = ["ring", "multiring", "tree", "mpi"]
LAYOUTS = {
    "8 hosts": ("--workers", 8, "--link", "200mbit"),
    "2 hosts of 4": ("--workers", 8, "--workers-per-host", 4, "--link", "200mbit"),
    "2 racks": TWO_RACKS_SLOW,
    "5 workers, 3 hosts": ("--workers", 5, "--workers-per-host", 2, "--link", "200mbit"),
}
SIZES = ["1KiB", "16KiB", "256KiB", "1MiB", "4MiB"]


def seconds(*flags: object) -> Figures:
    return [run["seconds"] for run in gradsync("bench", *flags)]


def allreduce(algorithm: str, *flags: object) -> Figures:
    return seconds("--mode", "allreduce", "--algorithm", algorithm, *flags)


def share_of_bound(*flags: object) -> Figures:
    (run,) = gradsync("bench", "--mode", "allreduce", "--algorithm", "multiring", *flags)
    return [run["bound_seconds"] / run["seconds"]]


def judge_multiring(medians: Medians) -> Iterator[Row]:
    yield ratio_row(
        "2 hosts of 4, beside the ring", medians["multiring"][0], medians["ring"][0], 1.6
    )
    yield at_least("2 racks, of the bound", medians["racks"][0], 0.9)


def judge_host_sum(medians: Medians) -> Iterator[Row]:
    once = 48 * MEBIBYTE / (LINK_BYTES_PER_SECOND * PAYLOAD)
    yield at_most("of the time to send the tensor once", medians["ps"][0] / once, 1.15)


def judge_tree(medians: Medians) -> Iterator[Row]:
    yield ratio_row("16 ranks, 1 KiB", medians["tree"][0], medians["ring"][0], 2)


def judge_auto(medians: Medians) -> Iterator[Row]:
    for layout in LAYOUTS:
        for index, size in enumerate(SIZES):
            best, name = min((medians[f"{layout}, {name}"][index], name) for name in FIXED)
            ours = medians[f"{layout}, auto"][index]
            yield ratio_row(f"{layout}, {size}, beside {name}", ours, best, round(1 / 1.1, 3))


def step_seconds_with_straggler(staleness: str) -> Figures:
    (run,) = gradsync(
        *("train", "--mode", "ps", "--workers", 4, "--profile", XEON, "--step-time", "300ms"),
        *("--link", "100gbit", "--shrink", 128, "--steps", 20, "--straggler", "0:3"),
        *("--staleness", staleness),
    )
    return [run["step_seconds"]]


def judge_async(medians: Medians) -> Iterator[Row]:
    yield ratio_row("a step", medians["async"][0], medians["none"][0], 1.8)


def accuracy(staleness: str) -> Figures:
    (run,) = gradsync(
        *("train", "--mode", "ps", "--workers", 4, "--model", "mlp", "--data", fashion_mnist()),
        *("--epochs", 2, "--lr-schedule", "cosine", "--staleness", staleness),
    )
    return [run["test_accuracy"]]


def judge_accuracy(medians: Medians) -> Iterator[Row]:
    (fresh,) = medians["none"]
    for staleness in ["2", "async"]:
        (stale,) = medians[staleness]
        met = stale >= fresh - 0.02
        yield Row(f"staleness {staleness}", f"{stale:.1%}", "within 2 points", met, f"{fresh:.1%}")


def each(names: Sequence[str], *flags: object) -> dict[str, partial[Figures]]:
    return {name: partial(allreduce, name, *flags) for name in names}


LARGE = ("--sizes", "48MiB", "--steps", 2)

CASES = [
    Case(
        "multiring",
        "48 MiB on 8 workers, in 2 hosts and in 2 racks",
        {
            **each(["multiring", "ring"], *TWO_HOSTS, *LARGE),
            "racks": partial(share_of_bound, *TWO_RACKS_SLOW, *LARGE),
        },
        judge_multiring,
    ),
    Case(
        "host-sum",
        "48 MiB from 2 hosts of 4 workers to 2 servers",
        {"ps": partial(seconds, "--mode", "ps", "--servers", 2, *TWO_HOSTS, *LARGE)},
        judge_host_sum,
    ),
    Case(
        "tree",
        "a small tensor on many hosts, beside the ring",
        each(["tree", "ring"], "--workers", 16, "--link", "1gbit", "--sizes", "1KiB"),
        judge_tree,
    ),
    Case(
        "auto",
        "auto beside the best fixed algorithm, over sizes and layouts",
        {
            f"{layout}, {name}": partial(allreduce, name, *flags, "--sizes", ",".join(SIZES))
            for layout, flags in LAYOUTS.items()
            for name in ["auto", *FIXED]
        },
        judge_auto,
    ),
    Case(
        "async",
        "4 replayed workers of which one is 3 times as slow, beside synchronous steps",
        {name: partial(step_seconds_with_straggler, name) for name in ["async", "none"]},
        judge_async,
        "replayed",
    ),
    Case(
        "stale-accuracy",
        "mlp on Fashion-MNIST for 2 epochs on 4 workers, beside synchronous steps",
        {name: partial(accuracy, name) for name in ["2", "async", "none"]},
        judge_accuracy,
    ),
]
