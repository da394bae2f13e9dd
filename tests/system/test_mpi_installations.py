"""Jobs under Debian's Open MPI 4, and with no MPI, on this machine and on several hosts."""

import contextlib
import json
import os
import re
import shutil
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from hosts import Hosts, hosts_in
from support import GRADSYNC, ROOT, run

OPEN_MPI_4 = "/usr/bin/mpirun.openmpi"
EITHER = pytest.mark.parametrize(
    ("mpirun", "library"), [(OPEN_MPI_4, "MPI"), ("none", "gradsync")], ids=["4", "none"]
)
BENCH = [GRADSYNC, "bench", "--mode", "allreduce", "--sizes", "64KiB", "--json"]
ENDLESS_REPLAY = [GRADSYNC, "train", "--mode", "allreduce", "--steps", "100000000", "--json"]
ENDLESS_REPLAY += ["--profile", "small.json", "--workers", "2", "--timeout", "300s"]
LAYER = {"name": "only", "forward_ms": 5, "backward_ms": 10, "elements": [100_000]}
PROFILE = {"format": 1, "model": "small", "batch_size": 1, "layers": [LAYER]}


def with_mpirun(mpirun: str) -> list[str]:
    return ["env", f"GRADSYNC_MPIRUN={mpirun}"]


def wires_of(document: str) -> set[tuple[str, str]]:
    runs = json.loads(document)["runs"]
    assert all(each["status"] == "ok" for each in runs), runs
    return {(each["wire"], each["wire_library"]) for each in runs}


@pytest.fixture(scope="module")
def hosts(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Hosts]:
    folder = tmp_path_factory.mktemp("mpi")
    with hosts_in(folder) as hosts:
        hosts.start_sshd()
        (folder / "two").write_text("node1\nnode2\n")
        (folder / "small.json").write_text(json.dumps(PROFILE))
        yield hosts


def test_a_rank_takes_the_library_of_the_mpirun_that_started_it() -> None:
    mpirun = [OPEN_MPI_4, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 2]
    result = run(*mpirun, *BENCH, "--algorithm", "mpi", "--compression", "bf16")
    assert wires_of(result) == {("shared_memory", "MPI")}
    assert json.loads(result)["environment"]["mpi"].startswith("Open MPI v4.")


def test_open_mpi_4_listens_on_loopback(tmp_path: Path) -> None:
    train = [GRADSYNC, "train", "--workers", 2, "--mode", "allreduce", "--transport", "tcp"]
    program = [sys.executable, ROOT / "tests/python/programs/listeners.py"]
    variables = [*with_mpirun(OPEN_MPI_4), f"JOB_MARK={tmp_path}"]
    result = run(*variables, *train, "--json", "--", *program, cwd=tmp_path)
    assert wires_of(result) == {("tcp", "MPI")}


@EITHER
def test_allreduce_runs_in_the_lab(mpirun: str, library: str) -> None:
    result = run(*with_mpirun(mpirun), *BENCH, "--workers", 3, "--link", "1gbit")
    assert wires_of(result) == {("tcp", library)}


@EITHER
def test_a_signal_to_every_process_on_every_host_stops_in_good_order(
    hosts: Hosts, mpirun: str, library: str
) -> None:
    out = f"stopped-{library}"
    others = {pid for host in hosts.all for pid in host.processes()}
    flags = ["--hostfile", "two", "--out", out]
    job = hosts.login.start(*with_mpirun(mpirun), *ENDLESS_REPLAY, *flags, log=f"{out}.log")
    hosts.await_training(f"{out}.log")
    for host in hosts.all:
        for pid, words in host.processes().items():
            if pid not in others and not words[0].startswith(("sshd", "nsenter")):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
    assert job.wait(60) == 75, hosts.read(f"{out}.log")
    (stopped,) = json.loads(hosts.read(f"{out}/result.json"))["runs"]
    assert (stopped["hosts"], stopped["wire_library"]) == (2, library)
    assert stopped["samples_per_second"] > 0
    hosts.assert_nothing_left()


@pytest.mark.parametrize("mpirun", [OPEN_MPI_4, "none"], ids=["4", "none"])
def test_a_killed_worker_is_named(hosts: Hosts, mpirun: str) -> None:
    log = f"killed-{Path(mpirun).name}.log"
    job = hosts.login.start(*with_mpirun(mpirun), *ENDLESS_REPLAY, "--hostfile", "two", log=log)
    hosts.await_training(log)
    hosts.nodes[1].kill("internal", "worker", "1")
    assert job.wait(60) == 1
    assert re.search(r"worker 1 on node2 \(pid \d+\) was killed by signal 9", hosts.read(log))
    hosts.assert_nothing_left()


def test_a_host_that_lacks_our_open_mpi_is_named(hosts: Hosts) -> None:
    mpirun = Path(str(shutil.which("mpirun"))).resolve()
    hosts.nodes[1].run("mount", "--bind", "/dev/null", mpirun)
    bench = [*BENCH, "--hostfile", "two"]
    assert hosts.login.start(*bench, log="lacks.log").wait(120) == 0
    assert "uses plain TCP, as host node2 lacks this machine's Open MPI" in hosts.read("lacks.log")
    assert '"wire_library": "gradsync"' in hosts.read("lacks.log")
    assert hosts.login.start(*bench, "--algorithm", "mpi", log="refused.log").wait(120) == 2
    assert f"install it there, at {mpirun}" in hosts.read("refused.log")
    hosts.nodes[1].run("umount", mpirun)
