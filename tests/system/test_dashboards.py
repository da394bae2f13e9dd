"""The dashboards' queries and the alert rules, over a real Prometheus and real comparisons."""

import json
import re
import time
from collections import defaultdict

import pytest
from exposition import said
from prometheus import (
    COMPARISON,
    DASHBOARDS,
    LIVE_JOB,
    Dashboard,
    api,
    fetch,
    query,
    scraping,
    shortest_step,
)
from support import GRADSYNC, eventually, free_address, run, started

# On this link some launches outlast a heartbeat, however fast the machine.
MLP = ["--model", "mlp", "--link", "200mbit", "--servers", "1"]
REPLAY = ["--profile", "resnet50", "--link", "10gbit", "--workers", "2", "--steps", "3"]


def compare(address, out, *flags):
    return [GRADSYNC, "compare", "--metrics-listen", address, "--out", out, *flags]


def runs(out):
    """The runs of the comparison in `out`, once it has finished."""
    file = out / "result.json"
    result = json.loads(file.read_text()) if file.exists() else {"status": "running"}
    assert result["status"] in ("running", "ok"), result
    return result["runs"] if result["status"] == "ok" else None


def field(name, of_runs):
    return pytest.approx({(r["mode"], r["workers"]): r[name] for r in of_runs}, rel=1e-9)


def shown(series, prefix="(ps|allreduce) "):
    """The values of the series whose names start with `prefix`, keyed as by `field`."""
    chosen = [s for s in series if re.match(prefix, s["name"])]
    values = {(s["mode"], int(s["workers"])): s["value"] for s in chosen}
    assert len(values) == len(chosen), chosen
    return values


def wait_until_gone(url):
    """After a failed scrape, a plain query no longer finds a process's series."""
    eventually(lambda: not query(url, "gradsync_build_info"))


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """A Prometheus that has watched a comparison to its end, and that comparison's runs."""
    folder, address = tmp_path_factory.mktemp("compared"), free_address()
    with scraping(folder, address) as url:
        flags = [*MLP, "--workers", "2,3", "--steps", "20", "--repeats", "2"]
        run(*compare(address, folder / "out", *flags))
        wait_until_gone(url)
        time.sleep(shortest_step())  # A graph ends at a multiple of its step.
        yield url, runs(folder / "out")


@pytest.mark.parametrize("file", [COMPARISON, LIVE_JOB], ids=lambda file: file.stem)
def test_every_query_returns_data(compared, file):
    dashboard = Dashboard(compared[0], file)
    assert dashboard.variables() == {"model": ["mlp"], "link": ["200mbit"], "source": ["measured"]}
    assert dashboard.without_data() == []


def test_the_comparison_shows_the_results_figures(compared):
    url, results = compared
    panels = Dashboard(url, COMPARISON).panels()
    assert len(results) == 4
    for title, ref_id, name in [
        ("Efficiency", "A", "efficiency"),
        ("Efficiency per machine", "A", "efficiency_per_machine"),
        ("Throughput", "A", "samples_per_second"),
    ]:
        assert shown(panels[title][ref_id]) == field(name, results)
    assert shown(panels["Efficiency"]["A"], "bound") == field("efficiency_bound", results)
    for ref_id, name in [("A", "compute_seconds"), ("B", "exposed_comm_seconds")]:
        bars = {s["name"]: s["value"] for s in panels["The step's breakdown"][ref_id]}
        assert all(label.endswith(" measured") for label in bars)
        assert sorted(bars.values()) == pytest.approx(sorted(r[name] for r in results))


def test_the_ideal_is_one_worker_times_the_count(compared):
    url, results = compared
    panels = Dashboard(url, COMPARISON).panels()

    def ideal(title):
        return {int(s["workers"]): s["value"] for s in panels[title]["A"] if "ideal" in s["name"]}

    alone = results[0]["baseline_samples_per_second"]
    assert ideal("Efficiency") == {1: 1, 2: 1, 3: 1}
    assert ideal("Throughput") == pytest.approx({n: n * alone for n in (1, 2, 3)})


def test_both_dashboards_warn_as_the_result_does(compared):
    url, results = compared
    warnings = [warning for r in results for warning in r["warnings"]]
    live = Dashboard(url, LIVE_JOB).panels()
    for panels in (live, Dashboard(url, COMPARISON).panels()):
        assert panels["Distortion"]["A"] == [{"value": any(w["distorts"] for w in warnings)}]
    assert {s["code"] for s in live["Warnings"]["A"]} >= ({w["code"] for w in warnings} or {"none"})


def test_the_live_job_shows_every_rank_and_how_it_ended(compared):
    panels = Dashboard(compared[0], LIVE_JOB).panels()
    assert [s["state"] for s in panels["State"]["A"]] == ["ok"]
    ranks = defaultdict(set)
    for series in panels["Each rank's wait"]["A"]:
        assert 0 <= series["value"] <= 1
        ranks[series["mode"], int(series["workers"])].add(int(series["rank"]))
    for mode in ("ps", "allreduce"):
        assert (ranks[mode, 2], ranks[mode, 3]) == ({0, 1}, {0, 1, 2})


def test_a_variable_filters_the_comparison(compared):
    panels = Dashboard(compared[0], COMPARISON, source="replayed").panels()
    assert not any(series for queries in panels.values() for series in queries.values())


def test_the_rules_evaluate_over_a_real_job(compared):
    url = compared[0]
    (group,) = api(url, "rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    assert query(url, "last_over_time(rank:gradsync_wait:ratio_rate10m[1h])")


def test_the_latest_run_of_a_configuration_wins(tmp_path):
    first, second = free_address(), free_address()
    expected = {}
    with scraping(tmp_path, first, second) as url:

        def check(address, mode, step_time):
            out = tmp_path / step_time
            run(*compare(address, out, *REPLAY, "--mode", mode, "--step-time", step_time))
            wait_until_gone(url)
            expected[mode] = runs(out)[0]
            panels = Dashboard(url, COMPARISON).panels()
            assert shown(panels["Efficiency"]["A"]) == field("efficiency", expected.values())
            assert shown(panels["Throughput"]["A"]) == field(
                "samples_per_second", expected.values()
            )

        check(first, "ps", "60ms")
        check(second, "ps", "70ms")
        check(first, "ps", "80ms")
        gone = time.monotonic()
        check(second, "ps", "90ms")
        # Other work at the first address does not bring back its older run, once the dashboard
        # can tell the two apart.
        time.sleep(max(0, gone + 11 - time.monotonic()))
        check(first, "allreduce", "100ms")


def test_a_comparison_that_ends_before_any_scrape_is_shown(tmp_path):
    address, out = free_address(), tmp_path / "out"
    with started(*compare(address, out, *REPLAY, "--step-time", "60ms")) as process:
        results = eventually(lambda: runs(out))
        with scraping(tmp_path, address, interval="2s") as url:
            assert process.wait(timeout=60) == 0
            wait_until_gone(url)
            efficiency = Dashboard(url, COMPARISON).panels()["Efficiency"]["A"]
    assert shown(efficiency) == field("efficiency", results)
    assert {s["name"].split()[-1] for s in efficiency} == {"replayed", "ideal"}


def test_a_restarted_service_shows_its_stored_results(tmp_path):
    service, address = free_address(), free_address()
    serve = [GRADSYNC, "serve", "--listen", service, "--out", tmp_path / "jobs"]
    log = tmp_path / "log"
    with log.open("w") as errors, started(*serve, stderr=errors):
        said(log, f"({service})")
        job = [*REPLAY, "--step-time", "60ms", "--json"]
        results = json.loads(run(GRADSYNC, "submit", "--service", service, *job))["runs"]
    with started(*serve, "--metrics-listen", address), scraping(tmp_path, address) as url:
        eventually(lambda: len(query(url, "gradsync_distorted")) == len(results))
        efficiency = Dashboard(url, COMPARISON).panels()["Efficiency"]["A"]
    assert shown(efficiency) == field("efficiency", results)


def test_promtool_passes_the_exposition_which_has_what_the_rules_read(tmp_path):
    address, out = free_address(), tmp_path / "out"
    with started(*compare(address, out, *MLP, "--workers", "2", "--repeats", "1")):
        eventually(lambda: runs(out), timeout=300)
        exposition = fetch(f"http://{address}/metrics")
    run("promtool", "check", "metrics", input=exposition)
    read = set(re.findall(r"(?<!:)gradsync_\w+", (DASHBOARDS / "alerts.yml").read_text()))
    assert read <= set(re.findall(r"^gradsync_\w+", exposition, re.MULTILINE))


def test_promtool_passes_the_configuration_and_the_rules():
    assert "rules found" in run("promtool", "check", "config", DASHBOARDS / "prometheus.yml")
    run("promtool", "test", "rules", DASHBOARDS / "alerts_test.yml")
