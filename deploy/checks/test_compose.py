import json
import re
from pathlib import Path

import pytest
from prometheus import COMPARISON, LIVE_JOB, Dashboard, api, query
from support import eventually, run

PROMETHEUS = "http://127.0.0.1:9090"
COMPARE = "--profile", "compare"
PATIENCE = 300  # seconds


def series(expression):
    """Waits until `expression` has any."""
    return eventually(lambda: query(PROMETHEUS, expression), PATIENCE)


def assert_every_target_is_up(launcher):
    def up():
        targets = api(PROMETHEUS, "targets")["activeTargets"]
        return {target["labels"]["instance"]: target["health"] for target in targets}

    eventually(lambda: up() == {f"{launcher}:9420": "up", "localhost:9090": "up"}, PATIENCE)


def assert_trains(labels, workers):
    """Every rank goes on taking steps, and the job has an efficiency."""
    series(f"gradsync_scaling_efficiency_ratio{{{labels}}} > 0")
    series(f"count(increase(gradsync_samples_total{{{labels}}}[10s]) > 0) == {workers}")


def processes(container):
    """The user id and command line of each."""
    table = run("docker", "top", container["Id"], "-o", "pid,uid,args").splitlines()[1:]
    return [row.split(maxsplit=2)[1:] for row in table]


def roles(containers):
    """What runs in each container, such as "worker 0"."""
    lines = ("\n".join(command for _, command in processes(each)) for each in containers)
    return sorted(re.findall(r"internal ((?:worker|server) \d+)", text) for text in lines)


def assert_unprivileged(compose):
    for container in compose.containers():
        assert container["Config"]["User"].split(":")[0] not in ("", "0", "root")
        if container["State"]["Running"]:
            assert "0" not in [user for user, _ in processes(container)]


def test_both_modes_train_and_the_dashboard_keeps_both(compose):
    secrets = "cat /var/lib/gradsync/ssh/*"
    keys = set()
    for mode in ("ps", "allreduce"):
        compose.up(MODE=mode)
        assert_trains(f'mode="{mode}", model="vgg16-cifar", link=""', workers=2)
        assert_every_target_is_up("train")
        assert roles(compose.containers("worker")) == [["worker 0"], ["worker 1"]]
        assert_unprivileged(compose)
        keys.add(compose.shell("train", secrets))
        if mode == "ps":
            compose("down")
            assert compose.containers() == []

    assert len(keys) == 1
    results = compose.shell("train", "cat /results/*-ps/result.json")
    assert json.loads(results)["status"] == "stopped"
    compose.shell("train", "test -s /results/*-ps/checkpoints/step-*/model.safetensors")
    panels = Dashboard(PROMETHEUS, COMPARISON).panels()
    for title in ("Efficiency", "Throughput", "Efficiency per machine", "The step's breakdown"):
        for found in panels[title].values():
            words = {word for each in found for word in each["name"].split()}
            assert {"ps", "allreduce"} <= words, title
    assert Dashboard(PROMETHEUS, COMPARISON).without_data() == []


def test_a_dedicated_server_on_a_slow_link_with_too_few_cores(compose):
    workers = int(run("nproc")) + 1
    compose.up(MODE="ps", WORKERS=str(workers), SERVERS="1", MODEL="mlp", LINK="50 Mbps")
    labels = f'mode="ps", workers="{workers}", servers="1", model="mlp", link="50mbit"'
    assert_trains(labels, workers)
    assert_every_target_is_up("train")
    assert roles(compose.containers("server")) == [["server 0"]]
    assert_unprivileged(compose)

    # All that the workers send enters the server's link. Unshaped, it would be many times this.
    series(f"count_over_time(gradsync_scaling_efficiency_ratio{{{labels}}}[1m]) > 10")
    (load,) = series(f"rate(gradsync_shard_summed_bytes_total{{{labels}}}[20s]) > 0")
    assert load["value"] * 8 < 1.2 * 50e6
    queues = json.loads(compose.shell("server", "tc -json -statistics qdisc"))
    shaped = [queue for queue in queues if queue["kind"] == "tbf" and queue["overlimits"] > 0]
    assert {queue["dev"]: queue["options"]["rate"] * 8 for queue in shaped} == {
        "eth0": 50e6,
        "inbound": 50e6,
    }

    series(f'gradsync_warning{{{labels}, code="oversubscribed"}} == 1')
    series(f"gradsync_distorted{{{labels}}} == 1")
    assert Dashboard(PROMETHEUS, LIVE_JOB).without_data() == []


def test_the_service_finishes_a_comparison_and_never_beside_training(compose):
    variables = {"MODEL": "mlp", "SERVERS": "1", "FLAGS": "--batch-size 16"}
    compose.up(**variables)
    assert_trains('mode="allreduce"', workers=2)
    compose.up(*COMPARE, status=1, **variables)
    assert "docker compose stop train" in compose.log("service")
    compose("stop", "train")

    compose.up(*COMPARE, **variables)
    (client,) = compose.containers("compare")
    assert run("docker", "wait", client["Id"], timeout=2 * PATIENCE) == "0\n"
    assert not compose.containers("train")[0]["State"]["Running"]
    assert_every_target_is_up("service")
    assert_unprivileged(compose)

    result = json.loads(compose.shell("service", "cat /results/*-compare/result.json"))
    assert {each["id"]: (each["status"], each["hosts"]) for each in result["runs"]} == {
        "ps-2w": ("ok", 2),
        "ps-2w-1s": ("ok", 3),
        "allreduce-2w": ("ok", 2),
    }
    compose.shell("service", "test -s /results/*-compare/report.html")
    (ring,) = (each["efficiency"] for each in result["runs"] if each["mode"] == "allreduce")
    exported = 'gradsync_scaling_efficiency_ratio{mode="allreduce", instance="service:9420"}'
    eventually(lambda: series(exported)[0]["value"] == pytest.approx(ring))


@pytest.mark.parametrize(
    ("name", "value"),
    [("MODE", "ring"), ("MODEL", "alexnet"), ("WORKERS", "0"), ("LINK", "10"), ("LINK", "1kbit")],
)
def test_a_bad_variable_starts_nothing(compose, name, value):
    compose.up(status=1, **{name: value})
    assert value in compose.log("setup")
    assert not any(container["State"]["Running"] for container in compose.containers())


def test_the_image_has_no_compiler_and_no_key(image):
    unwanted = r".*/(.*g(cc|\+\+)|cc1plus|cmake|ssh_host_.*|.*_key)"
    search = "find", "/", "-xdev", "-type", "f", "-regextype", "egrep", "-regex", unwanted
    assert run("docker", "run", "--rm", "--user=0", "--entrypoint=", image, *search) == ""


def test_ports_are_on_loopback_and_images_are_pinned(compose):
    """Of the file as users get it, Grafana included."""
    described = compose("--profile=*", "config", "--format=json", COMPOSE_FILE="compose.yaml")
    services = json.loads(described)["services"]
    addresses = [port["host_ip"] for each in services.values() for port in each.get("ports", [])]
    assert addresses == ["127.0.0.1"] * 3
    for name in ("prometheus", "grafana"):
        assert "@sha256:" in services[name]["image"]
    grafana = services["grafana"]
    mounts = {
        each["target"]: each["source"] for each in grafana["volumes"] if each["type"] == "bind"
    }
    assert all(Path(source).exists() for source in mounts.values())
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert Path(mounts[str(home.parent)], home.name) == COMPARISON
