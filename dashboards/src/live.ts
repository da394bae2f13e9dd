// "Live job": what is running now. The ranks may share one process's metrics or serve their own.

import * as common from "@grafana/grafana-foundation-sdk/common";
import { DashboardCursorSync } from "@grafana/grafana-foundation-sdk/dashboard";
import type * as stat from "@grafana/grafana-foundation-sdk/stat";
import * as timeseries from "@grafana/grafana-foundation-sdk/timeseries";
import { board, color, distortion, legend, query, tile, tooltip } from "./parts.ts";
import { CONFIGURATION, labelled, last, metric, named, otherwise } from "./promql.ts";

const ALL = `by (${CONFIGURATION})`;
const RANKS = `by (${CONFIGURATION}, rank)`;
const SHARDS = `by (${CONFIGURATION}, shard)`;
const NO_SHARDS = "Only a parameter server has shards";

function rate(name: string): string {
  return `rate(${metric(name)}[$__rate_interval])`;
}

/** A gauge, held long enough that a point falls on it even if it was scraped only once. */
function gauge(name: string): string {
  return `last_over_time(${metric(name)}[$__rate_interval])`;
}

/** A figure, without those that the service has only stored. */
function figure(name: string, read: (name: string) => string): string {
  return `${read(name)} and ignoring (code) ${read("launch_active")}`;
}

const inRange = (name: string) => last(metric(name));

/** Lines against time. A key of `lines` starts the legend of its series. */
function graph(title: string, lines: Record<string, string>): timeseries.PanelBuilder {
  const targets = Object.entries(lines).map(([prefix, vector], index) =>
    query(named(vector), String.fromCharCode("A".charCodeAt(0) + index))
      .range()
      .legendFormat(`${prefix}{{workers}} × {{name}}`),
  );
  return new timeseries.PanelBuilder()
    .title(title)
    .targets(targets)
    .span(12)
    .height(8)
    .min(0)
    .legend(legend())
    .tooltip(tooltip());
}

/** A box for each value that `label` has in `vector`. */
function words(title: string, vector: string, label: string): stat.PanelBuilder {
  const target = query(`group by (${label}) (${vector})`).legendFormat(`{{${label}}}`);
  return tile(title, target).textMode(common.BigValueTextMode.Name);
}

const progress = last("gradsync_progress_timestamp_seconds");

// With no process to ask, how the last one ended. One that vanished while running did not say.
const endings = last('gradsync_job_state{state=~"ok|failed|stopped"}');
const states = otherwise(
  "gradsync_job_state == 1",
  `${endings} == 1 and on (job, instance) topk(1, ${progress})`,
  labelled("vector(1)", "state", "unreachable"),
);
const state = words("State", states, "state")
  .span(4)
  .overrideByName("running", [color("blue")])
  .overrideByName("ok", [color("green")])
  .overrideByName("stopped", [color("orange")])
  .overrideByName("failed", [color("red")]);

const silence = tile("Since the last progress", query(`time() - max(${progress} > 0)`))
  .description("The time since a launch began, or a step, test batch or sum ended.")
  .unit("s")
  .decimals(0)
  .span(4);

const distorted = figure("distorted", inRange);
const codes = otherwise(figure("warning", inRange), labelled(distorted, "code", "none"));
const warnings = words("Warnings", codes, "code")
  .description("The codes of the warnings in the time range. docs/results.md explains each.")
  .span(6);

const loss = graph("Loss", { "": `avg ${ALL} (${gauge("loss")})` })
  .description("The latest step's mean over all workers.")
  .noValue("No loss yet. A replay has none");

const throughput = graph("Throughput", { "": `sum ${ALL} (${rate("samples_total")})` })
  .unit("short")
  .axisLabel("samples/s");

const efficiency = graph("Efficiency", {
  "": `max ${ALL} (${figure("scaling_efficiency_ratio", gauge)})`,
})
  .description("Samples/s with N workers, over N times the samples/s of one worker alone.")
  .unit("percentunit")
  .axisSoftMax(1);

const steps = (part: string) => rate(`step_duration_seconds_${part}`);
const stepTime = graph("Step time", {
  "mean: ": `sum ${ALL} (${steps("sum")}) / (sum ${ALL} (${steps("count")}) > 0)`,
  "p95: ": `histogram_quantile(0.95, sum by (${CONFIGURATION}, le) (${steps("bucket")})) > 0`,
})
  .description("The 95th percentile is estimated from a histogram's buckets.")
  .unit("s");

const waiting = `sum ${RANKS} (${rate("wait_seconds_total")})`;
const waits = graph("Each rank's wait", {
  "rank {{rank}}: ": `${waiting} / (${waiting} + sum ${RANKS} (${rate("compute_seconds_total")}) > 0)`,
})
  .description(
    "The share of its steps that a rank spends blocked. A straggler waits least, while the " +
      "others wait for it. If all wait alike, the network is the limit.",
  )
  .unit("percentunit");

const traffic = graph("Traffic", {
  "sent by rank {{rank}}: ": `sum ${RANKS} (${rate("sent_bytes_total")}) > 0`,
  "received by rank {{rank}}: ": `sum ${RANKS} (${rate("received_bytes_total")}) > 0`,
})
  .description("Payload at full scale. A colocated shard's is counted with its worker's.")
  .unit("Bps");

const balance = graph("Shard balance", {
  "shard {{shard}}: ": `sum ${SHARDS} (${rate("shard_summed_bytes_total")}) > 0`,
})
  .description("The bytes that each shard sums. Balanced shards' lines coincide.")
  .noValue(NO_SHARDS)
  .unit("Bps");

const queue = graph("Shard queue", {
  "shard {{shard}}: ": `max ${SHARDS} (max_over_time(${metric("shard_queue_bytes")}[$__rate_interval]))`,
})
  .description("The most that each shard held of sums that still lacked a worker's copy.")
  .noValue(NO_SHARDS)
  .unit("bytes");

export const liveJob = board("Live job", [
  state,
  silence,
  distortion(distorted).span(10),
  warnings,
  loss,
  throughput,
  efficiency,
  stepTime,
  waits,
  traffic,
  balance,
  queue,
])
  .uid("gradsync-live-job")
  .description("Each line is named by its workers × its configuration, measured or replayed.")
  .tooltip(DashboardCursorSync.Crosshair)
  .time({ from: "now-15m", to: "now" })
  .refresh("5s");
