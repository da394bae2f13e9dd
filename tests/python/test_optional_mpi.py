"""MPI is loaded only where it carries a job, and allreduce runs without it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import GRADSYNC, free_port, gradsync, python, result_of, run

NO_MPI = os.environ | {"GRADSYNC_MPIRUN": "none"}
SUM = """
    gradsync.init()
    for _ in range(3):
        assert gradsync.sum(1) == 2
        gradsync.end_step()
"""


@pytest.mark.parametrize(
    ("mode", "environment", "library"),
    [
        ("allreduce", os.environ, "MPI"),
        ("allreduce", NO_MPI, "gradsync"),
        ("ps", os.environ, "gRPC"),
    ],
    ids=["allreduce", "allreduce without MPI", "ps"],
)
def test_only_a_job_that_mpi_carries_loads_it(
    tmp_path: Path, mode: str, environment: dict[str, str], library: str
) -> None:
    script = python(f"""
    def has_mpi():
        return "/libmpi.so" in open("/proc/self/maps").read()
    assert not has_mpi()
    {SUM}
    assert has_mpi() == {library == "MPI"}
    """)
    result = result_of(f"train --workers 2 --mode {mode}", *script, env=environment, cwd=tmp_path)
    assert result["runs"][0]["wire_library"] == library
    assert bool(result["environment"].get("mpi")) == (environment is not NO_MPI)


@pytest.mark.parametrize(
    ("choice", "algorithm", "message"),
    [
        ("none", "mpi", "--algorithm mpi needs Open MPI, but GRADSYNC_MPIRUN is none"),
        ("/no/such", "ring", "GRADSYNC_MPIRUN is /no/such, which is not an mpirun"),
    ],
)
def test_a_job_is_refused_before_it_starts(choice: str, algorithm: str, message: str) -> None:
    bench = [GRADSYNC, "bench", "--mode", "allreduce", "--workers", 2, "--algorithm", algorithm]
    assert message in run(*bench, env=os.environ | {"GRADSYNC_MPIRUN": choice}, status=2).stderr


def test_all_ranks_take_tcp_if_one_has_loaded_another_mpi(tmp_path: Path) -> None:
    # Any library under MPICH's name will do.
    other = shutil.copy(Path(sys.prefix, "lib/libz.so"), tmp_path / "libmpi.so.12")
    script = python(f"""
    import ctypes, os
    if os.environ["RANK"] == "1":
        ctypes.CDLL({str(other)!r})
    {SUM}
    """)
    cause = f"rank 1 cannot use MPI: this process has loaded {other}, which is not Open MPI's"
    train = "train --workers 2 --mode allreduce"
    done = gradsync(f"{train} --json", *script, cwd=tmp_path)
    assert f"allreduce uses plain TCP, as {cause}" in done.stderr
    assert '"wire_library": "gradsync"' in done.stdout
    assert cause in gradsync(f"{train} --algorithm mpi", *script, cwd=tmp_path, status=1).stderr


def test_ranks_of_mpichs_mpirun_are_one_job_or_are_refused() -> None:
    hydra = os.environ | {"PMI_SIZE": "2", "MPI_LOCALNRANKS": "2"}
    refused = run(*python(SUM), env=hydra | {"PMI_RANK": "0"}, status=1)
    assert "the MPI must be Open MPI 4 or 5" in refused.stderr
    script = python(SUM.replace("init()", f"init(coordinator='127.0.0.1:{free_port()}')"))
    ranks = [subprocess.Popen(script, env=hydra | {"PMI_RANK": rank}) for rank in "01"]
    assert [rank.wait(timeout=200) for rank in ranks] == [0, 0]
