"""Hosts with two networks: choosing one, missing one, and a link that is slow."""

import contextlib
import json
import re

import pytest
from hosts import hosts_in
from support import GRADSYNC, ROOT, eventually, run

BENCH = ["bench", "--sizes", "1MiB", "--steps", "8", "--transport", "tcp", "--timeout", "3s"]
LAYERS = [{"name": "only", "forward_ms": 5, "backward_ms": 5, "elements": [1000000]}]
MODES = pytest.mark.parametrize("mode", ["ps", "allreduce"])


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """The nodes also have a network that the login host lacks, under a name of their own."""
    folder = tmp_path_factory.mktemp("network")
    with hosts_in(folder) as hosts:
        hosts.start_sshd()
        one, two = hosts.nodes
        ip = ["nsenter", f"--target={one.pid}", "--net", "ip", "link", "add", "fast1"]
        run(*ip, "type", "veth", "peer", "fast2", "netns", two.pid)
        for number, node in enumerate(hosts.nodes, start=1):
            node.run("ip", "address", "add", f"198.19.0.{number}/24", "dev", f"fast{number}")
            node.run("ip", "link", "set", f"fast{number}", "up")
        (folder / "two").write_text("node1\nnode2\n")
        yield hosts


@contextlib.contextmanager
def changed(host, change, undo):
    host.run(*change.split())
    try:
        yield
    finally:
        host.run(*undo.split())


@contextlib.contextmanager
def shaped_cable(hosts, index, rate):
    """Limits both ends of a node's cable."""
    node = hosts.nodes[index]
    add = f"tc qdisc add dev {{}} root tbf rate {rate} burst 128k limit 16m"
    with (
        changed(node, add.format("eth0"), "tc qdisc del dev eth0 root"),
        changed(hosts.login, add.format(node.name), f"tc qdisc del dev {node.name} root"),
    ):
        yield


def sent(host, interface):
    return int(host.run("cat", f"/sys/class/net/{interface}/statistics/tx_bytes"))


def failure(hosts, *flags, status=1):
    job = hosts.login.start(GRADSYNC, *BENCH, "--hostfile", "two", *flags, log="failure.log")
    assert job.wait(90) == status, hosts.read("failure.log")
    hosts.assert_nothing_left()
    return " ".join(hosts.read("failure.log").split())


@MODES
def test_interface_moves_the_traffic_to_another_network(hosts, mode):
    def megabytes(*flags):
        before = [sent(hosts.nodes[0], name) for name in ["eth0", "fast1"]]
        hosts.login.run(GRADSYNC, *BENCH, "--hostfile", "two", "--mode", mode, *flags)
        after = [sent(hosts.nodes[0], name) for name in ["eth0", "fast1"]]
        return [(end - start) // 2**20 for start, end in zip(before, after, strict=True)]

    assert megabytes() == [12, 0]
    assert megabytes("--interface", "198.19.0.0/24") == [0, 12]


@MODES
def test_a_host_whose_name_is_loopback_to_itself_is_still_reached(hosts, mode):
    own = hosts.folder / "hosts-of-login"
    own.write_text(hosts.read("hosts").replace("198.18.0.1 login", "127.0.1.1 login"))
    (hosts.folder / "with-login").write_text("login\nnode1\n")
    with changed(hosts.login, f"mount --bind {own} /etc/hosts", "umount /etc/hosts"):
        assert hosts.login.run("getent", "hosts", "login").startswith("127.0.1.1")
        flags = ["--hostfile", "with-login", "--mode", mode, "--json"]
        (result,) = json.loads(hosts.login.run(GRADSYNC, *BENCH, *flags))["runs"]
    assert (result["hosts"], result["wrong_elements"]) == (2, 0)


def test_an_interface_that_a_host_lacks_is_refused_with_the_candidates(hosts):
    text = failure(hosts, "--interface", "fast1", status=2)
    assert "no interface of node2 fits --interface fast1" in text
    assert "it has eth0 (198.18.0.3), fast2 (198.19.0.2)" in text


@MODES
@pytest.mark.parametrize(
    ("change", "undo"),
    [
        ("ip route add unreachable 198.18.0.3", "ip route del 198.18.0.3"),
        (
            "ip neighbour replace 198.18.0.3 lladdr 02:00:00:00:00:99 dev eth0",
            "ip neighbour del 198.18.0.3 dev eth0",
        ),
    ],
    ids=["refused", "dropped"],
)
def test_an_unreachable_address_is_reported_with_the_candidates(hosts, mode, change, undo):
    with changed(hosts.nodes[0], change, undo):
        text = failure(hosts, "--mode", mode)
    assert re.search(r"cannot reach .*node\d has eth0 \(198.18.0.\d\), fast\d .* --interface", text)


def test_a_tracked_job_names_a_link_that_drops_only_full_packets(hosts):
    hosts.login.start(GRADSYNC, "tracker", "--listen", "0.0.0.0:26543", log="tracker.log")
    program = [ROOT / "build/tests/end_to_end/endless_rank", "login:26543", "2s"]
    ranks = [
        node.start("env", f"RANK={rank}", "WORLD_SIZE=2", *program, log=f"rank{rank}.log")
        for rank, node in enumerate(hosts.nodes)
    ]
    eventually(lambda: "summing" in hosts.read("rank1.log"))
    small = "tc qdisc add dev node1 root tbf rate 1gbit burst 1000 limit 1m"
    with changed(hosts.login, small, "tc qdisc del dev node1 root"):
        assert [rank.wait(30) for rank in ranks] == [1, 1]
    hosts.login.kill("tracker")
    for log in ["rank0.log", "rank1.log"]:
        assert re.search("worker 1 on node2 .* cannot reach worker 0 .*: nothing", hosts.read(log))


@MODES
@pytest.mark.alone
def test_a_slow_link_is_named_and_not_the_hosts_that_wait_for_it(hosts, mode):
    def warnings():
        flags = ["--profile", "one.json", "--hostfile", "three", "--mode", mode]
        flags += ["--workers", "3", "--steps", "6"]
        (result,) = json.loads(hosts.login.run(GRADSYNC, "train", *flags, "--json"))["runs"]
        return {warning["code"]: warning["message"] for warning in result["warnings"]}

    profile = {"format": 1, "model": "one", "batch_size": 1, "layers": LAYERS}
    (hosts.folder / "one.json").write_text(json.dumps(profile))
    (hosts.folder / "three").write_text("login\nnode1\nnode2\n")
    # Unshaped, a link's rate is whatever CPU time its processes happen to get.
    assert "slow_link" not in warnings()
    with shaped_cable(hosts, 0, "100mbit"):
        found = warnings()
    assert found["slow_link"].startswith("the link of node1 is slow")
    assert "straggler" not in found
