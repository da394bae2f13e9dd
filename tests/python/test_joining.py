"""How ranks learn their place and find each other, and what that leaves behind."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import MODES, PROGRAMS, free_port, gradsync, python, result_of, run

MPIRUN = ["mpirun", "--allow-run-as-root", "--map-by", ":OVERSUBSCRIBE", "--bind-to", "none"]
# Gloo would listen on the address of the host's name.
ON_LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}


@pytest.mark.parametrize("within_mpirun", [False, True])
def test_spawned_ranks_take_the_process_groups(tmp_path: Path, within_mpirun: bool) -> None:
    launcher = [*MPIRUN, "-n", "1"] if within_mpirun else []
    script = [sys.executable, PROGRAMS / "spawned_ranks.py", tmp_path / "store"]
    run(*launcher, *script, env=ON_LOOPBACK)


def test_torchrun_within_mpirun_gives_the_ranks() -> None:
    script = python("""
        import os
        gradsync.init()
        assert gradsync.rank() == gradsync.local_rank() == int(os.environ["RANK"])
        assert gradsync.sum(gradsync.rank() + 1) == 3
    """)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python"]
    run(*MPIRUN, "-n", 1, *torchrun, "--nproc-per-node", 2, "--master-port", free_port(), *script)


def test_the_command_refuses_a_launcher_within_it(tmp_path: Path) -> None:
    program = ["env", "WORLD_SIZE=2", *python("gradsync.init()")]
    done = gradsync("train --workers 1", *program, status=1, cwd=tmp_path)
    assert "one of 2 ranks, but the gradsync command started 1" in done.stderr


def test_a_loaders_worker_knows_its_rank_however_it_was_started() -> None:
    run(*MPIRUN, "-n", 2, sys.executable, PROGRAMS / "loader_workers.py")


def test_ranks_meet_again_in_the_agents_store_whatever_their_restart_counts() -> None:
    from torch.distributed import TCPStore

    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    agents_store = TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    script = python("""
        import os
        for attempt in range(3):
            # Only the node whose rank failed counts a restart.
            os.environ["TORCHELASTIC_RESTART_COUNT"] = str(attempt * int(os.environ["RANK"]))
            gradsync.init(timeout=30)
            assert gradsync.sum(1) == 2
            gradsync.shutdown()
    """)
    variables = os.environ | {
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(agents_store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
    }
    ranks = [subprocess.Popen(script, env=variables | {"RANK": rank}) for rank in "01"]
    assert [rank.wait(timeout=200) for rank in ranks] == [0, 0]


@pytest.mark.parametrize(
    ("flags", "variables", "wire"),
    [
        ("--mode allreduce", {}, "shared_memory"),
        ("--mode allreduce --transport tcp", {}, "tcp"),
        ("--mode allreduce", {"OMPI_MCA_btl": "tcp,self"}, "tcp"),
        ("--mode allreduce", {"GRADSYNC_MPIRUN": "none"}, "tcp"),
        ("--mode ps --servers 1", {}, "unix_socket"),
        ("--mode ps --transport tcp", {}, "tcp"),
    ],
)
def test_a_job_on_one_machine_listens_on_loopback_and_records_its_wire(
    tmp_path: Path, flags: str, variables: dict[str, str], wire: str
) -> None:
    environment = os.environ | variables | {"JOB_MARK": str(tmp_path)}
    program = [sys.executable, PROGRAMS / "listeners.py"]
    result = result_of(f"train --workers 2 {flags}", *program, env=environment, cwd=tmp_path)
    assert result["runs"][0]["wire"] == wire


def test_another_open_mpis_variables_do_not_reach_ours(tmp_path: Path) -> None:
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/openmpi-mca-params.conf").write_text("coll = none_of_ours\n")
    other = {name: str(tmp_path) for name in ("OPAL_PREFIX", "PRTE_PREFIX", "PMIX_PREFIX")}
    script = python("gradsync.init(); assert gradsync.sum(1) == 2")
    gradsync("train --workers 2 --mode allreduce", *script, env=os.environ | other, cwd=tmp_path)
    # As on another host, whose shell sets it.
    run(*MPIRUN, "-n", 2, "env", f"OPAL_PREFIX={tmp_path}", *script)


@pytest.mark.parametrize("mode", MODES)
def test_joining_leaves_the_environment_as_it_was(mode: str) -> None:
    script = python(f"""
        import subprocess
        def variables():
            return set(subprocess.check_output(["env", "-0"], text=True).split("\\0"))
        before = variables()
        gradsync.init(mode="{mode}", transport="tcp")
        # Only NCCL's settings for that transport stay, since PyTorch may start it at any time.
        changed = variables() ^ before
        assert all(variable.startswith("NCCL_") for variable in changed), changed
    """)
    run(*MPIRUN, "-n", 2, *script)
