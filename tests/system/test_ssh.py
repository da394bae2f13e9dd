"""--hostfile, through OpenSSH's own client and servers."""

import contextlib
import json
import os
import re
import shutil
import signal
import sys

import pytest
from hosts import COMPARE, ENDLESS, hosts_by_run, hosts_in
from support import GRADSYNC, ROOT, environment_of


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ssh")
    with hosts_in(folder) as hosts:
        hosts.start_sshd()
        (folder / "two").write_text("node1\nnode2\n")
        yield hosts


def test_compares_both_modes_from_a_host_that_runs_no_worker(hosts):
    flags = ["--hostfile", "two", "--servers", "colocated,1", "--json"]
    result = hosts.login.run(GRADSYNC, "compare", *COMPARE, *flags)
    assert hosts_by_run(result) == {"ps-2w": (2, 2), "ps-2w-1s": (2, 2), "allreduce-2w": (2, 2)}
    for node in hosts.nodes:
        assert "Accepted publickey for root from 198.18.0.1" in hosts.read(f"{node.name}.log")
    hosts.assert_nothing_left()


def test_a_server_gets_the_host_that_is_marked_for_it(hosts):
    (hosts.folder / "marked").write_text("login:2\nnode2 role=server\n")
    flags = ["--hostfile", "marked", "--mode", "ps", "--servers", "1", "--json"]
    result = hosts.login.run(GRADSYNC, "train", "--model", "mlp", "--steps", "4", *flags)
    assert hosts_by_run(result) == {"ps-2w-1s": (1, 2)}


@pytest.mark.parametrize("mode", ["ps", "allreduce"])
def test_a_killed_worker_is_named_with_its_host(hosts, mode):
    log = f"killed-{mode}.log"
    job = hosts.login.start(GRADSYNC, *ENDLESS, "--mode", mode, "--hostfile", "two", log=log)
    hosts.await_training(log)
    (worker,) = hosts.nodes[1].find("internal", "worker", "1")
    token = environment_of(worker)["GRADSYNC_LAUNCHER_TOKEN"]
    assert len(token) == 32
    assert token not in str([host.processes() for host in hosts.all])
    hosts.nodes[1].kill("internal", "worker", "1")
    assert job.wait(60) == 1
    assert re.search(r"worker 1 on node2 \(pid \d+\) was killed by signal 9", hosts.read(log))
    hosts.assert_nothing_left()


@pytest.mark.parametrize("mode", ["ps", "allreduce"])
def test_a_signal_to_the_jobs_processes_on_every_host_saves(hosts, mode):
    out, log = f"stopped-{mode}", f"stopped-{mode}.log"
    others = {pid for host in hosts.all for pid in host.processes()}
    flags = ["--mode", mode, "--hostfile", "two", "--out", out]
    job = hosts.login.start(GRADSYNC, *ENDLESS, *flags, log=log)
    hosts.await_training(log)
    for host in hosts.all:
        for pid, words in host.processes().items():
            if pid not in others and not words[0].startswith(("sshd", "nsenter")):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
    assert job.wait(60) == 75, hosts.read(log)
    assert list((hosts.folder / out).glob("checkpoints/step-*"))
    hosts.assert_nothing_left()


SETTINGS = {
    "NCCL_DEBUG_FILE": 'it\'s "$(touch ran)" `touch ran` \\n ü\nEND\n',
    "NCCL_ALGO": "",
    "UCX_TLS": "^ib",
    "FI_PROVIDER": "tcp",
    "OMPI_MCA_btl_base_warn_component_unused": "0",
    "OMPI_MCA_note": "$(touch ran) hunter2",
    "PMIX_MCA_gds": "hash",
    "PMIX_MCA_note": 'it\'s "$(touch ran)" `touch ran` hunter2',
    "CUDA_VISIBLE_DEVICES": "1,3",
    "TORCH_SECRET": "hunter2",
}
SHOW_SETTINGS = """import glob, gradsync, json, os
seen = dict(os.environ)
gradsync.init()
words = [open(name).read() for name in glob.glob("/proc/*/cmdline")]
json.dump([seen, words], open(f"seen{gradsync.rank()}", "w"))"""


@pytest.mark.parametrize(
    ("mode", "mpirun"),
    [("ps", ""), *(("allreduce", each) for each in ["", "/usr/bin/mpirun.openmpi", "none"])],
)
def test_the_libraries_settings_reach_other_hosts_as_text(hosts, mode, mpirun):
    given = SETTINGS | {"NCCL_HOSTID": "login", "PRIVATE": "1"}
    variables = [f"{name}={value}" for name, value in given.items()]
    train = [GRADSYNC, "train", "--mode", mode, "--hostfile", "two", "--transport", "tcp"]
    script = [sys.executable, "-c", SHOW_SETTINGS]
    hosts.login.run("env", f"GRADSYNC_MPIRUN={mpirun}", *variables, *train, "--", *script)
    for rank in range(2):
        seen, command_lines = json.loads(hosts.read(f"seen{rank}"))
        assert {name: seen[name] for name in given if name in seen} == SETTINGS
        assert "hunter2" not in str(command_lines)
        assert (seen["NCCL_SOCKET_IFNAME"], seen["NCCL_NET"]) == ("=eth0", "Socket")
    assert not (hosts.folder / "ran").exists()


def test_a_host_without_sshd_is_named(hosts):
    (hosts.folder / "closed").write_text("node2\nlogin\n")
    job = hosts.nodes[0].start(GRADSYNC, *ENDLESS, "--hostfile", "closed", log="closed.log")
    assert job.wait(60) == 2
    assert re.search("cannot use host login .*Connection refused", hosts.read("closed.log"))


def test_a_ddp_script_runs_on_other_hosts(hosts):
    script = [shutil.which("python"), ROOT / "examples/ddp.py"]
    flags = ["--hostfile", "two", "--interface", "198.18.0.0/24", "--repeats", "1", "--json"]
    result = hosts.login.run(GRADSYNC, "compare", *flags, "--batch-size", "64", "--", *script)
    assert hosts_by_run(result) == {"ps-2w": (2, 2), "allreduce-2w": (2, 2)}
    hosts.assert_nothing_left()
