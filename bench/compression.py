"""What 16 bits gain on the wire, and what they cost in conversion and in accuracy."""

from collections.abc import Iterator, Mapping
from functools import partial

from bench.case import Case, Figures, Row
from bench.processes import BUILD, fashion_mnist, gradsync, output_of

COMPRESSIONS = ["none", "fp16", "bf16"]
CONVERSIONS = ["to fp16", "from fp16", "to bf16", "from bf16"]
SIXTEEN_BITS = ["--precision bf16", "--compression fp16", "--compression bf16"]
SIZES = {"2 MiB": 2 << 20, "256 MiB": 256 << 20}


def push_pull_seconds(mode: str) -> Figures:
    runs = gradsync(
        *("bench", "--mode", mode, "--workers", 4, "--link", "1gbit", "--sizes", "32MiB"),
        *("--steps", 3, "--device", "cpu", "--compression", ",".join(COMPRESSIONS)),
    )
    return [run["seconds"] for run in runs]


def ratio_row(work: str, ours: float, beside: float, least: float) -> Row:
    return Row(
        work,
        ours=f"{ours * 1e3:.3g} ms",
        peer=f"{beside * 1e3:.3g} ms",
        ratio=beside / ours,
        target=f"at least {least}x",
        met=beside / ours >= least,
    )


def judge_compression(medians: Mapping[str, Figures]) -> Iterator[Row]:
    for mode, (plain, *compressed) in medians.items():
        for name, seconds in zip(COMPRESSIONS[1:], compressed, strict=True):
            yield ratio_row(f"{mode}, {name}", seconds, plain, 1.8)


def conversion_seconds(size: int) -> Figures:
    return [float(line) for line in output_of([BUILD / "bench/convert", size]).split()]


def judge_conversion(medians: Mapping[str, Figures]) -> Iterator[Row]:
    for size, (copy, *conversions) in medians.items():
        for name, seconds in zip(CONVERSIONS, conversions, strict=True):
            yield ratio_row(f"{size}, {name}", seconds, copy, 0.5)


def accuracy(*flags: str) -> Figures:
    (run,) = gradsync(
        *("train", "--model", "vgg16-cifar", "--data", fashion_mnist(), "--workers", 2),
        *("--batch-size", 32, "--steps", 300, "--lr", 0.01, "--momentum", 0.9),
        *("--weight-decay", 5e-4, "--lr-schedule", "cosine", "--seed", 1, *flags),
    )
    return [run["test_accuracy"]]


def judge_accuracy(medians: Mapping[str, Figures]) -> Iterator[Row]:
    (exact,) = medians["--precision fp32"]
    for flags in SIXTEEN_BITS:
        (ours,) = medians[flags]
        yield Row(flags, f"{ours:.1%}", "within 1.5 points", ours >= exact - 0.015, f"{exact:.1%}")


CASES = [
    Case(
        "compression",
        "32 MiB on 4 workers at 1 Gbit/s, beside no compression",
        {mode: partial(push_pull_seconds, mode) for mode in ["ps", "allreduce"]},
        judge_compression,
    ),
    Case(
        "conversion",
        "float32 to 16 bits and back, beside memcpy of the float32 tensor",
        {name: partial(conversion_seconds, size) for name, size in SIZES.items()},
        judge_conversion,
    ),
]

# It trains four times, and may take longer than all other cases together.
ACCURACY = Case(
    "accuracy",
    "vgg16-cifar on Fashion-MNIST with 16 bits, beside float32",
    {flags: partial(accuracy, *flags.split()) for flags in ["--precision fp32", *SIXTEEN_BITS]},
    judge_accuracy,
)
