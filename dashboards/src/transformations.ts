// Grafana's transformations. Its schema leaves their options untyped, so they are written here once.

import type { DataTransformerConfig } from "@grafana/grafana-foundation-sdk/dashboard";

/** Joins several queries' rows where their labels agree. Query A's column is "Value #A". */
export const merge: DataTransformerConfig = { id: "merge", options: {} };

/** Orders the rows by a column, and keeps the order of those that tie. */
export function sortBy(field: string): DataTransformerConfig {
  return { id: "sortBy", options: { sort: [{ field }] } };
}

/** Makes numbers of a label's text, so that 16 comes after 2. */
export function toNumber(field: string): DataTransformerConfig {
  return {
    id: "convertFieldType",
    options: { conversions: [{ targetField: field, destinationType: "number" }] },
  };
}

/** Keeps the columns that are keys of `titles`, in that order, and renames them. */
export function columns(titles: Record<string, string>): DataTransformerConfig[] {
  const names = Object.keys(titles);
  const indexByName = Object.fromEntries(names.map((name, index) => [name, index]));
  return [
    { id: "filterFieldsByName", options: { include: { names } } },
    { id: "organize", options: { indexByName, renameByName: titles } },
  ];
}

/** Gives one query a row for each value of the label `row`, and a column for each of `column`. */
export function pivot(row: string, column: string): DataTransformerConfig[] {
  return [
    {
      id: "groupingToMatrix",
      options: { rowField: row, columnField: column, valueField: "Value", emptyValue: "null" },
    },
    { id: "organize", options: { renameByName: { [`${row}\\${column}`]: row } } },
  ];
}
