"""A real Prometheus, and the queries that Grafana sends it when a dashboard is first opened."""

import contextlib
import json
import math
import os
import re
import time
import urllib.error
import urllib.parse
import urllib.request

from support import ROOT, eventually, free_address, run, started

DASHBOARDS = ROOT / "dashboards"
COMPARISON = DASHBOARDS / "json" / "ps-against-allreduce.json"
LIVE_JOB = DASHBOARDS / "json" / "live-job.json"

NODE = os.environ.get("NODE", "node")  # A machine's own may be too old for TypeScript.

PANEL_PIXELS = 900  # Grafana asks for a point a pixel, unless a panel says how many.


def fetch(url, form=None):
    """The body at `url`, which is on this machine, so no proxy is asked."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, form and form.encode(), timeout=60) as reply:
            return reply.read().decode()
    except urllib.error.HTTPError as error:
        raise AssertionError(f"{url}: {error.read().decode()}") from None


def api(url, path, **parameters):
    form = urllib.parse.urlencode(parameters)
    if path.startswith("query"):  # A dashboard's queries are too long for an address.
        return json.loads(fetch(f"{url}/api/v1/{path}", form))["data"]
    return json.loads(fetch(f"{url}/api/v1/{path}?{form}"))["data"]


def query(url, expression):
    return last_values(api(url, "query", query=expression))


def last_values(answer):
    """Each series' labels, with its last finite "value". One that has none is left out."""
    found = []
    for series in answer["result"]:
        values = [float(text) for _, text in series.get("values") or [series["value"]]]
        if finite := [value for value in values if math.isfinite(value)]:
            found.append(series["metric"] | {"value": finite[-1]})
    return found


@contextlib.contextmanager
def scraping(folder, *targets, interval="250ms"):
    """Yields the address of a Prometheus that scrapes `targets` and evaluates the shipped rules."""
    configuration = {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": [str(DASHBOARDS / "alerts.yml")],
        "scrape_configs": [{"job_name": "gradsync", "static_configs": [{"targets": targets}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(configuration))
    address = free_address()
    url = f"http://{address}"

    def has_tried_every_target():
        with contextlib.suppress(OSError, AssertionError):  # Refused or 503 while it starts.
            return len(query(url, "up")) == len(targets)

    with started(
        "prometheus",
        f"--config.file={folder / 'prometheus.yml'}",
        f"--storage.tsdb.path={folder / 'tsdb'}",
        f"--web.listen-address={address}",
        "--log.level=warn",
    ):
        eventually(has_tried_every_target)
        yield url


def seconds(duration):
    return int(duration[:-1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[duration[-1]]


def shortest_step():
    """The provisioned data source's `timeInterval`."""
    text = (DASHBOARDS / "provisioning" / "datasources" / "prometheus.yml").read_text()
    return seconds(re.search(r"timeInterval: (\w+)", text)[1])


class Dashboard:
    """The dashboard in `file`, over the Prometheus at `url`. `chosen` sets variables."""

    def __init__(self, url, file, **chosen):
        self.url = url
        self.now = time.time()  # Grafana joins the rows of two queries only if their times agree.
        self.model = json.loads(file.read_text())
        assert self.model["time"]["to"] == "now"
        self.range = seconds(self.model["time"]["from"].removeprefix("now-"))
        self.filters = [v for v in self.model["templating"]["list"] if v["type"] == "query"]
        assert all(variable["current"]["value"] == "$__all" for variable in self.filters)
        self.values = {variable["name"]: variable["allValue"] for variable in self.filters} | chosen

    def variables(self):
        """The choices that each variable offers beside All."""
        choices = {}
        for variable in self.filters:
            selector, label = re.fullmatch(
                r"label_values\((.+), (\w+)\)", variable["query"]
            ).groups()
            search = {"match[]": selector, "start": self.now - self.range, "end": self.now}
            choices[variable["name"]] = api(self.url, f"label/{label}/values", **search)
        return choices

    def panels(self):
        """What `query` returns for every query, by its panel's title and then its refId."""
        return {
            panel["title"]: {
                target["refId"]: last_values(self._ask(panel, target))
                for target in panel["targets"]
            }
            for panel in self.model["panels"]
        }

    def drawn(self):
        """Each panel's frames after Grafana's transformations, as their columns by name."""
        panels = [
            panel
            | {"answers": {each["refId"]: self._ask(panel, each) for each in panel["targets"]}}
            for panel in self.model["panels"]
        ]
        shown = json.loads(run(NODE, DASHBOARDS / "test" / "show.ts", input=json.dumps(panels)))
        return {
            title: [{column["name"]: column for column in frame} for frame in frames]
            for title, frames in shown.items()
        }

    def without_data(self):
        """The title and refId of every query that returns nothing."""
        return [
            (title, ref_id)
            for title, queries in self.panels().items()
            for ref_id, series in queries.items()
            if not series
        ]

    def _ask(self, panel, target):
        shortest = shortest_step()
        step = max(shortest, self.range // panel.get("maxDataPoints", PANEL_PIXELS))
        values = self.values | {
            "__range": f"{self.range}s",
            "__interval": f"{step}s",
            "__rate_interval": f"{max(step + shortest, 4 * shortest)}s",
        }
        # Grafana leaves alone what names no variable, such as label_replace's $0.
        expression = re.sub(r"\$([A-Za-z_]\w*)", lambda name: values[name[1]], target["expr"])
        if target.get("instant"):
            return api(self.url, "query", query=expression, time=self.now)
        end = self.now // step * step
        return api(
            self.url, "query_range", query=expression, start=end - self.range, end=end, step=step
        )
