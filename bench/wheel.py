"""What the wheel costs to download and to start."""

import functools
import resource
import statistics
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from bench.case import Case, Figures, Row
from bench.processes import ROOT, output_of

STARTS = 10
TIME_IMPORT = """
import time, numpy
start = time.perf_counter()
import gradsync
print(time.perf_counter() - start)
"""


@functools.cache
def installed() -> tuple[Path, tempfile.TemporaryDirectory[str]]:
    """The wheel for this Python, and the folder that it is installed in until the process ends."""
    wheel = Path(output_of([ROOT / "dev", "wheel", "3.12"]).strip())
    folder = tempfile.TemporaryDirectory()
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps"]
    output_of([*pip, "--target", folder.name, wheel])
    return wheel, folder


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure() -> Figures:
    wheel, folder = installed()
    before = children_cpu_seconds()
    for _ in range(STARTS):
        output_of([Path(folder.name, "bin/gradsync"), "--version"])
    version_seconds = (children_cpu_seconds() - before) / STARTS
    command = [sys.executable, "-c", TIME_IMPORT]
    imports = [float(output_of(command, env={"PYTHONPATH": folder.name})) for _ in range(STARTS)]
    return [wheel.stat().st_size, version_seconds, statistics.median(imports)]


def judge(medians: Mapping[str, Figures]) -> Iterator[Row]:
    size, version, imports = medians["wheel"]
    yield Row("the wheel's size", f"{size / 1e6:.1f} MB", "under 25 MB", size < 25e6)
    yield Row("CPU time of --version", f"{version * 1e3:.0f} ms", "under 50 ms", version < 0.05)
    yield Row("the import, after NumPy's", f"{imports * 1e3:.0f} ms", "under 100 ms", imports < 0.1)


CASES = [Case("wheel", "the wheel's size, and how fast it starts", {"wheel": measure}, judge)]
