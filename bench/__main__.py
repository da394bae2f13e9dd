"""Runs the chosen cases, prints their results, and exits 1 unless every target is met."""

import argparse
import sys

from bench import (
    compression,
    graphs,
    growth,
    lab,
    one_host,
    predictions,
    scrape,
    scripts,
    topology,
    wheel,
)
from bench.case import Row, run_case
from bench.processes import MeasurementError

MODULES = [
    one_host,
    lab,
    scrape,
    growth,
    compression,
    topology,
    scripts,
    predictions,
    graphs,
    wheel,
]
CASES = {case.name: case for module in MODULES for case in module.CASES}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {case.name:<15}{case.summary}" for case in CASES.values())
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Measures gradsync beside its peers. Run it on an otherwise idle machine.",
        epilog=f"cases:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "cases", nargs="*", choices=CASES, metavar="CASE", help="what to run (default: all)"
    )
    parser.add_argument("--rounds", type=int, default=5, help="runs of each program (default: 5)")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def print_table(rows: list[Row]) -> None:
    lines = [("work", "gradsync", "peer", "ratio", "target", "")]
    for row in rows:
        ratio = "" if row.ratio is None else f"{row.ratio:.2f}x"
        verdict = "met" if row.met else "MISSED"
        lines.append((row.work, row.ours, row.peer, ratio, row.target, verdict))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  " + "  ".join(map(str.ljust, line, widths)).rstrip())


def main() -> int:
    arguments = parse_arguments()
    unmet = []
    for name in arguments.cases or CASES:
        case = CASES[name]
        try:
            rows = run_case(case, arguments.rounds)
        except MeasurementError as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            unmet.append(name)
            continue
        print(f"{name}: {case.summary} (medians of {arguments.rounds})")
        print_table(rows)
        print(flush=True)
        if not all(row.met for row in rows):
            unmet.append(name)
    print(f"Missed or failed: {', '.join(unmet)}." if unmet else "Every target is met.")
    return 1 if unmet else 0


if __name__ == "__main__":
    sys.exit(main())
