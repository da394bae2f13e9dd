// Loads the parts of Grafana that handle a panel's data. They are built for a browser's bundler.

import { createRequire, registerHooks } from "node:module";
import type * as grafanaData from "@grafana/data";

const require = createRequire(import.meta.url);

// @grafana/data listens to a browser's storage as it loads.
Object.assign(globalThis, { window: new EventTarget() });
export const data: typeof grafanaData = require("@grafana/data");

/** An ES module with the exports of a CommonJS package. */
function reexport(name: string): string {
  const names = Object.keys(require(name)).filter((key) => key !== "default");
  return `import { createRequire } from "node:module";
    export const { ${names.join(", ")} } = createRequire("${import.meta.url}")("${name}");`;
}

const imports: Record<string, string> = {
  "@grafana/data": reexport("@grafana/data"),
  lodash: reexport("lodash"),
  // Only exemplars need it, and gradsync has none.
  "@grafana/runtime": "export const getDataSourceSrv = undefined;",
};

// The package's index would load its editors too.
const transformer = new URL(
  "dist/esm/result_transformer.mjs",
  import.meta.resolve("@grafana/prometheus/package.json"),
).href;

registerHooks({
  resolve(name, context, next) {
    if (context.parentURL !== transformer) return next(name, context);
    return { url: `data:text/javascript,${encodeURIComponent(imports[name])}`, shortCircuit: true };
  },
});

/** What the Prometheus data source does to the frames that Grafana's server sends it. */
export const transformV2: (
  response: { data: grafanaData.DataFrame[] },
  request: { targets: unknown[] },
  options: object,
) => { data: grafanaData.DataFrame[] } = (await import(transformer)).transformV2;

data.standardTransformersRegistry.setInit(() =>
  [...new Set(Object.values(data.standardTransformers))].map((transformation) => ({
    id: transformation.id,
    name: transformation.name,
    transformation,
    editor: () => null,
    imageDark: "",
    imageLight: "",
  })),
);
