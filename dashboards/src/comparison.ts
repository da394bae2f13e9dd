// "PS against allreduce": the latest figures of every configuration in the time range.

import * as barchart from "@grafana/grafana-foundation-sdk/barchart";
import * as common from "@grafana/grafana-foundation-sdk/common";
import { FieldColorModeId } from "@grafana/grafana-foundation-sdk/dashboard";
import * as prometheus from "@grafana/grafana-foundation-sdk/prometheus";
import * as table from "@grafana/grafana-foundation-sdk/table";
import * as trend from "@grafana/grafana-foundation-sdk/trend";
import { board, color, distortion, flag, legend, query, tooltip } from "./parts.ts";
import { CONFIGURATION, labelled, last, metric, named, union } from "./promql.ts";
import { columns, merge, pivot, sortBy, toNumber } from "./transformations.ts";

// For each configuration, the process that reported it last. PromQL cannot ask for the time of a
// series that has ended, so this takes the process's last progress while it still had the series.
const reported = (window: string) => `present_over_time(${metric("distorted")}[${window}])`;
const progress =
  "last_over_time(gradsync_progress_timestamp_seconds[$__interval]) " +
  `* on (job, instance) group_right () ${reported("$__interval")}`;
const newest = `topk by (${CONFIGURATION}) (1, ${union(
  progress, // The subquery stops at a multiple of its step, short of now.
  `max_over_time((${progress})[$__range:$__interval])`, // Its windows touch, so miss no scrape.
  reported("$__range"), // A service that has run nothing yet comes last.
)})`;

/** One series for each configuration, however many processes reported it. */
function latest(vector: string): string {
  return `max by (${CONFIGURATION}) (${vector} and ${newest})`;
}

function figure(name: string): string {
  return latest(last(metric(name)));
}

function rows(expr: string, refId?: string): prometheus.DataqueryBuilder {
  return query(expr, refId).instant().format(prometheus.PromQueryFormat.Table);
}

function line(fill: "dash" | "dot", ...dash: number[]) {
  const value: common.LineStyle = { fill, dash };
  return [
    { id: "custom.lineStyle", value },
    { id: "custom.showPoints", value: common.VisibilityMode.Auto },
  ];
}

/** A curve against the worker count for each value of the label `name`. */
function curves(title: string, ...vectors: string[]): trend.PanelBuilder {
  return new trend.PanelBuilder()
    .title(title)
    .withTarget(rows(union(...vectors)))
    .transformations([...pivot("workers", "name"), toNumber("workers"), sortBy("workers")])
    .span(12)
    .height(11)
    .xField("workers")
    .min(0)
    .lineWidth(2)
    .spanNulls(true)
    .showPoints(common.VisibilityMode.Always)
    .pointSize(9)
    .legend(legend())
    .tooltip(tooltip())
    .overrideByName("workers", [
      { id: "unit", value: "none" },
      { id: "decimals", value: 0 },
      { id: "min", value: 1 },
      { id: "custom.axisLabel", value: "workers" },
    ])
    .overrideByRegexp("/^(bound: )?ps .*/", [color("orange", FieldColorModeId.Shades)])
    .overrideByRegexp("/^(bound: )?allreduce .*/", [color("blue", FieldColorModeId.Shades)])
    .overrideByRegexp("/^bound: .*/", line("dot", 0, 10))
    .overrideByRegexp("/^ideal.*/", [color("gray"), ...line("dash", 10, 10)]);
}

// An ideal starts at one worker, so that it is a line even beside a single worker count.
const efficiencies = last(metric("scaling_efficiency_ratio"));
const idealEfficiency = labelled(
  union(`group by (workers) (${efficiencies})`, labelled(`group(${efficiencies})`, "workers", "1")),
  "name",
  "ideal",
);

// PromQL cannot multiply by a label, but throughput over efficiency is workers times the baseline.
const linear = latest(`${last(metric("throughput_samples_per_second"))} / (${efficiencies} > 0)`);
const alone = latest(`${last(metric("baseline_samples_per_second"))} > 0`);
const idealThroughput = `label_join(${labelled(
  union(
    `avg by (workers, model, source) (${linear})`,
    labelled(`avg by (model, source) (${alone})`, "workers", "1"),
  ),
  "name",
  "ideal:",
)}, "name", " ", "name", "model", "source")`;

const efficiency = curves(
  "Efficiency",
  named(figure("scaling_efficiency_ratio")),
  named(labelled(figure("scaling_efficiency_bound_ratio"), "name", "bound:"), "name"),
  idealEfficiency,
)
  .description(
    "Samples/s with N workers, over N times the samples/s of one worker alone. In the lab, the " +
      "bound is the most that the links allow.",
  )
  .unit("percentunit");

const throughput = curves(
  "Throughput",
  named(figure("throughput_samples_per_second")),
  idealThroughput,
)
  .description("The ideal is N times one worker alone, by the mean of the runs' baselines.")
  .unit("short")
  .axisLabel("samples/s");

const perMachine = curves(
  "Efficiency per machine",
  named(figure("scaling_efficiency_per_machine_ratio")),
  idealEfficiency,
)
  .description("Efficiency times worker hosts over all hosts: dedicated servers count as a cost.")
  .unit("percentunit");

function stepPart(name: string): string {
  const counted = labelled(figure(name), "name", "workers:");
  return `max by (workers, name) (${named(counted, "workers", "name")})`;
}

const breakdown = new barchart.PanelBuilder()
  .title("The step's breakdown")
  .description("Exposed communication is the time that a worker spends blocked, waiting for means.")
  .withTarget(rows(stepPart("step_compute_seconds"), "A"))
  .withTarget(rows(stepPart("step_exposed_communication_seconds"), "B"))
  .transformations([
    merge,
    toNumber("workers"),
    sortBy("name"),
    sortBy("workers"),
    ...columns({ name: "configuration", "Value #A": "compute", "Value #B": "exposed" }),
  ])
  .span(12)
  .height(11)
  .xField("configuration")
  .orientation(common.VizOrientation.Horizontal)
  .stacking(common.StackingMode.Normal)
  .barWidth(0.7)
  .unit("s")
  .min(0)
  .legend(legend())
  .tooltip(tooltip())
  .overrideByName("compute", [color("green")])
  .overrideByName("exposed", [color("red")]);

const configurations = new table.PanelBuilder()
  .title("Configurations")
  .withTarget(rows(figure("scaling_efficiency_ratio"), "A"))
  .withTarget(rows(figure("scaling_efficiency_per_machine_ratio"), "B"))
  .withTarget(rows(figure("throughput_samples_per_second"), "C"))
  .withTarget(rows(figure("distorted"), "D"))
  .transformations([
    merge,
    toNumber("workers"),
    sortBy("mode"),
    sortBy("workers"),
    ...columns({
      ...Object.fromEntries(CONFIGURATION.split(", ").map((label) => [label, label])),
      "Value #A": "efficiency",
      "Value #B": "per machine",
      "Value #C": "samples/s",
      "Value #D": "distorted",
    }),
  ])
  .span(24)
  .height(9)
  .minWidth(90)
  .overrideByRegexp("/^(efficiency|per machine)$/", [
    { id: "unit", value: "percentunit" },
    { id: "decimals", value: 1 },
  ])
  .overrideByName("samples/s", [{ id: "decimals", value: 1 }])
  .overrideByName("distorted", [
    { id: "mappings", value: flag("no", "yes") },
    { id: "custom.cellOptions", value: { type: common.TableCellDisplayMode.ColorText } },
  ]);

const warning = distortion(figure("distorted")).span(24);

// Many points make `$__interval`, the window in `newest`, short: 10 s of a day.
const panels = [warning, efficiency, throughput, perMachine, breakdown, configurations].map(
  (panel) => panel.maxDataPoints(8640),
);

export const comparison = board("PS against allreduce", panels)
  .uid("gradsync-ps-against-allreduce")
  .description("The latest figures of each configuration. Each is measured or replayed.")
  .time({ from: "now-24h", to: "now" })
  .refresh("30s");
