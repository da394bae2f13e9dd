// Writes the dashboards to json/, or with --check fails if those there differ.

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { comparison } from "./comparison.ts";
import { liveJob } from "./live.ts";

const { check } = parseArgs({ options: { check: { type: "boolean" } } }).values;

for (const [name, builder] of [
  ["ps-against-allreduce.json", comparison],
  ["live-job.json", liveJob],
] as const) {
  const file = join(import.meta.dirname, "..", "json", name);
  const text = `${JSON.stringify(builder.build(), null, 2)}\n`;
  if (!check) {
    writeFileSync(file, text);
  } else if (!existsSync(file) || readFileSync(file, "utf8") !== text) {
    console.error(`${file} differs from what its source generates; run ./dev dashboards`);
    process.exitCode = 1;
  }
}
