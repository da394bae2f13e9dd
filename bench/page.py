"""Writes the results of one run into docs/benchmarks.md."""

import datetime
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from bench.case import Case, Row, table_of
from bench.processes import ROOT, MeasurementError, output_of

PAGE = ROOT / "docs/benchmarks.md"
MARKER = "<!-- `./dev bench --write` writes the rest of this page. -->\n"

type Results = Mapping[str, Sequence[Row] | MeasurementError]


def describe_run(rounds: int) -> str:
    (cpu, *_) = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    mpi = output_of(["mpirun", "--version"]).splitlines()[0].split()[-1]
    method = "from one round" if rounds == 1 else f"the median of {rounds} rounds"
    return (
        f"Each figure is {method}, on {len(os.sched_getaffinity(0))} cores of {cpu}, on "
        f"{datetime.date.today()}.\nThe peers are Open MPI {mpi} and PyTorch "
        f"{metadata.version('torch')}."
    )


def case_section(case: Case, results: Results) -> Iterable[str]:
    yield f"### {case.name}"
    yield f"{case.source.capitalize()}: {case.summary}."
    result = results.get(case.name)
    if result is None:
        yield "The run ended before this case."
        return
    if isinstance(result, MeasurementError):
        # The error's text may have this machine's paths, so it stays in the terminal.
        yield "This case failed, and has no figures."
        return
    heading, *rows = table_of(result, missed="**missed**")
    lines = [heading, ["---"] * len(heading), *rows]
    yield "\n".join(f"| {' | '.join(line)} |" for line in lines)


def write_page(groups: Mapping[str, Sequence[Case]], results: Results, rounds: int) -> None:
    paragraphs = [describe_run(rounds)]
    for title, cases in groups.items():
        paragraphs.append(f"## {title}")
        for case in cases:
            paragraphs += case_section(case, results)
    by_hand = PAGE.read_text().partition(MARKER)[0]
    PAGE.write_text(by_hand + MARKER + "\n" + "\n\n".join(paragraphs) + "\n")
