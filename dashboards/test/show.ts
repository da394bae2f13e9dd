// Prints the columns that panels would draw. tests/system/prometheus.py calls it.
//
// Standard input has a list of panels, each with Prometheus's answer to every query. Grafana's
// server, which turns those answers into frames, is imitated. All that follows is Grafana's code.

import { json } from "node:stream/consumers";
import type { DataFrame, DataTransformerConfig, FieldConfigSource } from "@grafana/data";
import { data, transformV2 } from "./grafana.ts";

type Sample = [seconds: number, value: string];

interface Answer {
  resultType: string;
  result: { metric: Record<string, string>; value?: Sample; values?: Sample[] }[];
}

interface Target {
  refId: string;
  legendFormat?: string;
}

interface Panel {
  title: string;
  targets: Target[];
  transformations?: DataTransformerConfig[];
  fieldConfig?: FieldConfigSource;
  answers: Record<string, Answer>;
}

/** A frame for each series, or one without fields if there is none, as Grafana's server sends. */
function framesOf({ refId, legendFormat }: Target, answer: Answer): DataFrame[] {
  if (answer.result.length === 0) return [{ refId, fields: [], length: 0 }];
  return answer.result.map(({ metric, value, values }) => {
    const samples = value ? [value] : (values ?? []);
    const displayNameFromDS = legendFormat?.replace(
      /{{(\w+)}}/g,
      (_, label) => metric[label] ?? "",
    );
    return data.createDataFrame({
      refId,
      meta: { custom: { resultType: answer.resultType } },
      fields: [
        { name: "Time", type: data.FieldType.time, values: samples.map(([time]) => time * 1000) },
        {
          name: "Value",
          type: data.FieldType.number,
          labels: metric,
          config: { displayNameFromDS },
          values: samples.map(([, text]) => Number(text)),
        },
      ],
    });
  });
}

/** Each frame's columns, with the properties that the panel's overrides give them. */
async function show(panel: Panel) {
  const sent = panel.targets.flatMap((target) => framesOf(target, panel.answers[target.refId]));
  const received = transformV2({ data: sent }, { targets: panel.targets }, {}).data;
  const frames = await new Promise<DataFrame[]>((next, error) => {
    data.transformDataFrame(panel.transformations ?? [], received).subscribe({ next, error });
  });
  return frames.map((frame) =>
    frame.fields.map((field) => {
      const properties = (panel.fieldConfig?.overrides ?? [])
        .filter(({ matcher }) => data.getFieldMatcher(matcher)(field, frame, frames))
        .flatMap((override) => override.properties);
      return {
        name: data.getFieldDisplayName(field, frame, frames),
        type: field.type,
        values: field.values,
        overrides: Object.fromEntries(properties.map(({ id, value }) => [id, value])),
      };
    }),
  );
}

const panels = (await json(process.stdin)) as Panel[];
const shown = await Promise.all(panels.map(async (panel) => [panel.title, await show(panel)]));
console.log(JSON.stringify(Object.fromEntries(shown)));
