// What both dashboards share: their frame and variables, and the pieces of a panel.

import type * as cog from "@grafana/grafana-foundation-sdk/cog";
import * as common from "@grafana/grafana-foundation-sdk/common";
import * as dashboard from "@grafana/grafana-foundation-sdk/dashboard";
import * as prometheus from "@grafana/grafana-foundation-sdk/prometheus";
import * as stat from "@grafana/grafana-foundation-sdk/stat";
import { FILTERS } from "./promql.ts";

const TAG = "gradsync";
const DATASOURCE: common.DataSourceRef = { type: "prometheus", uid: "$datasource" };

function filter(label: string): dashboard.QueryVariableBuilder {
  return new dashboard.QueryVariableBuilder(label)
    .datasource(DATASOURCE)
    .query(`label_values({__name__=~"gradsync_(distorted|launch_active)"}, ${label})`)
    .refresh(dashboard.VariableRefresh.OnTimeRangeChanged)
    .sort(dashboard.VariableSort.NaturalAsc)
    .multi(true)
    .includeAll(true)
    .allValue(".*") // Unlike the list of all values, this matches a series without the label.
    .current({ text: "All", value: "$__all" });
}

/** A dashboard of `panels`, which fill rows 24 columns wide. */
export function board(
  title: string,
  panels: cog.Builder<dashboard.Panel>[],
): dashboard.DashboardBuilder {
  const source = new dashboard.DatasourceVariableBuilder("datasource")
    .label("data source")
    .type("prometheus")
    .current({ text: "Prometheus", value: "gradsync-prometheus" });
  const others = new dashboard.DashboardLinkBuilder("Dashboards")
    .type(dashboard.DashboardLinkType.Dashboards)
    .tags([TAG])
    .includeVars(true)
    .build();
  // The SDK fills in "inControlsMenu", which takes the link off the toolbar.
  delete others.placement;
  const builder = new dashboard.DashboardBuilder(title)
    .tags([TAG])
    .variables([source, ...FILTERS.map(filter)])
    .link({ build: () => others });
  for (const [index, panel] of panels.entries()) {
    builder.withPanel({
      build: () => ({ id: index + 1, ...panel.build(), datasource: DATASOURCE }),
    });
  }
  return builder;
}

export function query(expr: string, refId = "A"): prometheus.DataqueryBuilder {
  return new prometheus.DataqueryBuilder()
    .datasource(DATASOURCE)
    .editorMode(prometheus.QueryEditorMode.Code)
    .refId(refId)
    .expr(expr);
}

export function legend(): common.VizLegendOptionsBuilder {
  return new common.VizLegendOptionsBuilder().showLegend(true);
}

export function tooltip(): common.VizTooltipOptionsBuilder {
  return new common.VizTooltipOptionsBuilder()
    .mode(common.TooltipDisplayMode.Multi)
    .sort(common.SortOrder.Descending);
}

/** A field's colour, for an override. */
export function color(
  name: string,
  mode = dashboard.FieldColorModeId.Fixed,
): dashboard.DynamicConfigValue {
  const value: dashboard.FieldColor = { mode, fixedColor: name };
  return { id: "color", value };
}

/** Shows the values 0 and 1 as words. */
export function flag(fine: string, alarm: string): dashboard.ValueMapping[] {
  const options = { 0: { text: fine, color: "green" }, 1: { text: alarm, color: "red" } };
  return [{ type: dashboard.MappingType.ValueToText, options }];
}

/** A coloured box for each series that `target` has now. */
export function tile(title: string, target: prometheus.DataqueryBuilder): stat.PanelBuilder {
  return new stat.PanelBuilder()
    .title(title)
    .withTarget(target.instant())
    .height(3)
    .reduceOptions(new common.ReduceDataOptionsBuilder().calcs(["lastNotNull"]))
    .graphMode(common.BigValueGraphMode.None)
    .colorMode(common.BigValueColorMode.BackgroundSolid)
    .colorScheme(
      new dashboard.FieldColorBuilder().mode(dashboard.FieldColorModeId.Fixed).fixedColor("gray"),
    );
}

/** Warns if any series of `distorted` is 1. */
export function distortion(distorted: string): stat.PanelBuilder {
  return tile("Distortion", query(`max(${distorted})`))
    .description(
      "With too few cores or a saturated CPU, a figure describes the machine, not the mode or " +
        "the network. Such a figure decides nothing.",
    )
    .mappings(flag("Not distorted", "Distorted: the machine set some of these figures"))
    .noValue("No figures yet");
}
