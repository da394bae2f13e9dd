"""What it costs to watch a job."""

import os
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from bench.case import Case, Figures, Row
from bench.processes import BUILD, MeasurementError, started

SECONDS = 30
# Colocated shards give the most series.
JOB = ("train", "--profile", "vgg16-xeon6148", "--link", "10gbit", "--workers", 8, "--mode", "ps")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def scrape(url: str) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    # Prometheus asks for gzip, which the exporter pays for.
    with direct.open(urllib.request.Request(url, headers={"Accept-Encoding": "gzip"})) as response:
        response.read()


def launcher_load(*, scraped: bool) -> Figures:
    """The share of one core that the process which serves the metrics uses while the job steps."""
    flags = ("--metrics-listen", "127.0.0.1:0", "--baseline", 29.3) if scraped else ()
    with started([BUILD / "gradsync", *JOB, *flags], stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as job:
        url = ""
        for line in job.stderr or []:
            if "metrics are at" in line:
                url = line.split()[-1]
            if "samples/s" in line:
                break
        start, used = time.monotonic(), cpu_seconds(job.pid)
        for second in range(1, SECONDS + 1):
            if job.poll() is not None:
                raise MeasurementError(f"the job ended early, with status {job.returncode}")
            if scraped:
                scrape(url)
            time.sleep(max(0, start + second - time.monotonic()))
        return [(cpu_seconds(job.pid) - used) / (time.monotonic() - start)]


def judge(medians: Mapping[str, Figures]) -> Iterator[Row]:
    (scraped,), (plain,) = medians["scraped"], medians["no metrics"]
    cost = scraped - plain
    work = f"of one core: {scraped:.2%} scraped, {plain:.2%} without metrics"
    yield Row(work, ours=f"{cost:.2%}", target="under 1%", met=cost < 0.01)


CASES = [
    Case(
        "scrape",
        "the CPU that metrics and a scrape every second cost an 8-worker job",
        {
            "scraped": partial(launcher_load, scraped=True),
            "no metrics": partial(launcher_load, scraped=False),
        },
        judge,
    )
]
