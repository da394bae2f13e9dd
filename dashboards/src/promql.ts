// The PromQL that both dashboards are built from. docs/service.md defines the metrics.

/** The labels that name a configuration. */
export const CONFIGURATION =
  "mode, workers, servers, algorithm, overlap, model, setup, link, source";

/** The labels that a viewer can filter by. Each has a variable of its name. */
export const FILTERS = ["model", "link", "source"];

/** The series of `gradsync_<name>` that the variables select. */
export function metric(name: string): string {
  return `gradsync_${name}{${FILTERS.map((label) => `${label}=~"$${label}"`).join(", ")}}`;
}

/** Each series' last value in the time range, even if its process has gone since. */
export function last(selector: string): string {
  return `last_over_time(${selector}[$__range])`;
}

/** Sets `label` to `text` on every series. */
export function labelled(vector: string, label: string, text: string): string {
  return `label_replace(${vector}, "${label}", "${text}", "", "")`;
}

/** Rewrites `label` where it matches `pattern`. In `text`, `$0` is its old value. */
function reworded(vector: string, label: string, pattern: string, text: string): string {
  return `label_replace(${vector}, "${label}", "${text}", "${label}", "${pattern}")`;
}

/** Adds the label `name`, such as "ps 2-server overlap-none vgg16 10gbit replayed". */
export function named(vector: string, ...first: string[]): string {
  const labels = [
    ...first,
    "mode",
    "servers",
    "algorithm",
    "overlap",
    "model",
    "setup",
    "link",
    "source",
  ];
  let words = reworded(vector, "servers", "[0-9]+", "$0-server");
  words = reworded(words, "overlap", "full", "");
  words = reworded(words, "overlap", ".+", "overlap-$0");
  return `label_join(${words}, "name", " ", "${labels.join('", "')}")`;
}

/** The first of `vectors` that has any series. */
export function otherwise(...vectors: string[]): string {
  return vectors.join("\nor on () ");
}

export function union(...vectors: string[]): string {
  return vectors.join("\nor ");
}
