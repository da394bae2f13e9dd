"""The dashboards' queries and the alert rules, over a real Prometheus and real comparisons."""

import contextlib
import functools
import http.server
import json
import re
import threading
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


@contextlib.contextmanager
def serving(folder):
    """Yields an address that serves the files in `folder` as plain text."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def guess_type(self, path):
            return "text/plain"

    handler = functools.partial(Handler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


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


def values_of(frame):
    return {name: column["values"] for name, column in frame.items()}


def test_grafana_draws_the_results_figures(compared):
    url, results = compared
    drawn = Dashboard(url, COMPARISON).drawn()
    for title, name in [
        ("Efficiency", "efficiency"),
        ("Efficiency per machine", "efficiency_per_machine"),
        ("Throughput", "samples_per_second"),
    ]:
        (frame,) = drawn[title]
        curves = values_of(frame)
        assert curves.pop("workers") == [1, 2, 3]
        points = {
            (label.split()[0], workers): value
            for label, values in curves.items()
            for workers, value in enumerate(values, 1)
            if label.startswith(("ps ", "allreduce ")) and value is not None
        }
        assert points == field(name, results)
    in_order = sorted(results, key=lambda r: (r["workers"], r["mode"]))
    (bars,), (table,) = drawn["The step's breakdown"], drawn["Configurations"]
    assert list(bars) == ["configuration", "compute", "exposed"]
    for column, name in [
        (bars["compute"], "compute_seconds"),
        (bars["exposed"], "exposed_comm_seconds"),
        (table["mode"], "mode"),
        (table["efficiency"], "efficiency"),
        (table["samples/s"], "samples_per_second"),
    ]:
        assert column["values"] == pytest.approx([r[name] for r in in_order])


def test_grafana_gives_each_line_of_the_live_job_its_own_name(compared):
    dashboard = Dashboard(compared[0], LIVE_JOB)
    drawn = dashboard.drawn()
    assert drawn["State"][0]["ok"]["overrides"]["color"]["fixedColor"] == "green"
    for panel in dashboard.model["panels"]:
        if panel["type"] != "timeseries":
            continue
        names = [name for frame in drawn[panel["title"]] for name in frame if name != "Time"]
        assert len(set(names)) == len(names) > 0, panel["title"]
        assert all(re.search(r"\d+ . (ps|allreduce|baseline) .*measured$", name) for name in names)


def test_grafana_orders_worker_counts_as_numbers_and_keeps_setups_apart(tmp_path):
    efficiencies = {
        ("ps", "data-a", 16): 0.5,
        ("ps", "data-a", 2): 0.9,
        ("ps", "data-b", 2): 0.8,
        ("allreduce", "data-a", 4): 0.7,
    }
    (tmp_path / "metrics").write_text(
        "".join(
            f'gradsync_{name}{{mode="{mode}",setup="{setup}",workers="{workers}"}} {value}\n'
            for name in ["scaling_efficiency_ratio", "figures_timestamp_seconds"]
            for (mode, setup, workers), value in efficiencies.items()
        )
    )
    with serving(tmp_path) as address, scraping(tmp_path, address) as url:
        drawn = Dashboard(url, COMPARISON).drawn()
    (frame,), (table,) = drawn["Efficiency"], drawn["Configurations"]
    curves = {" ".join(name.split()): column for name, column in frame.items()}
    assert values_of(curves) == {
        "workers": [1, 2, 4, 16],
        "ideal": [1, 1, 1, 1],
        "ps data-a": [None, 0.9, None, 0.5],
        "ps data-b": [None, 0.8, None, None],
        "allreduce data-a": [None, None, 0.7, None],
    }
    assert {column["type"] for column in curves.values()} == {"number"}
    colours = {
        name: each["overrides"].get("color", {}).get("fixedColor") for name, each in curves.items()
    }
    assert [colours[name] for name in ["ps data-b", "allreduce data-a", "ideal"]] == [
        "orange",
        "blue",
        "gray",
    ]
    assert table["workers"]["values"] == [2, 2, 4, 16]
    assert sorted(table["efficiency"]["values"]) == sorted(efficiencies.values())


@pytest.mark.parametrize("file", [COMPARISON, LIVE_JOB], ids=lambda file: file.stem)
def test_the_link_to_the_other_dashboard_is_on_the_toolbar(file):
    model = json.loads(file.read_text())
    (link,) = model["links"]
    assert link["tags"] == model["tags"]
    assert "placement" not in link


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

        def check(address, mode, name):
            out = tmp_path / name
            run(*compare(address, out, *REPLAY, "--mode", mode, "--step-time", "60ms"))
            wait_until_gone(url)
            expected[mode] = runs(out)[0]
            panels = Dashboard(url, COMPARISON).panels()
            assert shown(panels["Efficiency"]["A"]) == field("efficiency", expected.values())
            assert shown(panels["Throughput"]["A"]) == field(
                "samples_per_second", expected.values()
            )

        for index, address in enumerate([first, second, first, second]):
            check(address, "ps", f"ps{index}")
        # Other work at the first address does not bring back its older run.
        check(first, "allreduce", "other")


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
