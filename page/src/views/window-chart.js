// The chart of one value of a window, which the overview shows too.

import { kindLabel } from "../charts/marks.js";
import { timeline } from "../charts/timeline.js";
import { h } from "../dom.js";
import { watermarksOf } from "../live.js";
import { count, keyLabel, keyParameter, numberOf, sentence } from "../numbers.js";
import { empty, loading, notice } from "../parts.js";
import { historyOf, MAX_RESULTS_OF_A_KEY } from "../results.js";
import { span } from "../times.js";

/** @import { Result, Window } from "../types.js" */
/** @import { Heard } from "../live.js" */
/** @import { Leaders, Range } from "../results.js" */
/** @import { Loaded } from "../polling.js" */
/** @typedef {ReturnType<typeof plottedOf>} Plotted */

const LINES = 5;
const NEWS_MS = 4000;

/** A key keeps its colour for as long as it is plotted. @type {(string | null | undefined)[]} */
let keysByColor = [];

/** @param {(string | null)[]} keys */
function assignColors(keys) {
  keysByColor = Array.from({ length: LINES }, (_, color) => keys.find((key) => key === keysByColor[color]));
  for (const key of keys) if (!keysByColor.includes(key)) keysByColor[keysByColor.indexOf(undefined)] = key;
}

/** @param {Window} window */
export function describeWindow({ kind, size_ms, every_ms, months, key }) {
  const size = months ? `${months}-month` : span(size_ms);
  const shape = {
    tumbling: `Tumbling ${size} windows`,
    hopping: `${size} windows, one every ${span(every_ms ?? 0)}`,
    sliding: `Sliding ${size} windows`,
    session: `Sessions that end after a gap of ${size}`,
  }[kind];
  return key.length > 0 ? `${shape}, by ${key.join(" and ")}` : shape;
}

/**
 * Loads the chosen key, or else the leading ones.
 * @param {Window} window
 * @param {Range} range
 * @param {Loaded<Leaders> | undefined} leaders There are none for a window without a key.
 * @param {string | null} chosenKey
 */
export function plottedOf(window, range, leaders, chosenKey) {
  const ranked = chosenKey === null ? leaders : undefined;
  const keys = ranked ? (ranked.data?.items ?? []).slice(0, LINES).map(({ key }) => keyParameter(key)) : [chosenKey];
  assignColors(keys);
  const histories = keys.map((key) => ({ key, ...historyOf(window, key, range) }));
  const lines = histories.map(({ key, data }) => ({
    key,
    label: key === null ? "all events" : keyLabel(data?.items[0] ? data.items[0].key : key),
    color: `color-${keysByColor.indexOf(key)}`,
    results: data?.items ?? [],
  }));
  const error = [ranked, ...histories].find((one) => one?.error)?.error;
  const warning = histories.find(({ data }) => data?.warning)?.data?.warning;
  const cut = `A key with over ${count(MAX_RESULTS_OF_A_KEY)} windows here is shown only in part. Choose a shorter range, or download the CSV.`;
  const notices = [
    error && notice("bad", sentence(error)),
    warning && notice("warning", sentence(warning)),
    histories.some(({ data }) => data?.isCut) && notice("warning", cut),
  ];
  return { lines, notices, error, isLoading: [ranked, ...histories].some((one) => one && !one.data) };
}

/** @type {(result: Result | Heard, value: string) => import("../charts/timeline.js").Point[]} */
function pointOf(result, name) {
  const { kind, key, start, end, revision, values, previous } = result;
  const value = numberOf(values[name]);
  const before = previous ? { value: numberOf(previous[name]), shown: previous[name] } : undefined;
  const isNews = "heardAt" in result && performance.now() - result.heardAt < NEWS_MS && before?.value !== value;
  const news = isNews ? JSON.stringify([key, start, revision]) : undefined;
  return value === null
    ? []
    : [{ time: Date.parse(start), end: Date.parse(end), value, shown: values[name], kind, before, news }];
}

/** @type {(window: Window, value: string | undefined, range: Range, plotted: Plotted, linkOf: (key: string | null) => string) => import("../dom.js").Child} */
export function windowChart(window, value, { from, to }, { lines, notices, error, isLoading }, linkOf) {
  if (lines.every(({ results }) => results.length === 0)) {
    const why = "A window appears once the watermark passes its end. Check the key, or try a longer range.";
    return [notices, !error && (isLoading ? loading() : empty("No results in this range", why))];
  }
  const drawn = lines.map((line) => ({
    ...line,
    points: line.results.flatMap((one) => (value ? pointOf(one, value) : [])),
  }));
  if (drawn.every(({ points }) => points.length === 0)) {
    return [notices, empty("Nothing to chart", "These results have no number for this value.")];
  }
  const { publishing, finality } = watermarksOf(window.stream);
  const firstOpen = finality === null ? from : finality - window.allowed_lateness_ms - window.size_ms;
  const canChange = publishing !== null && window.allowed_lateness_ms > 0 && window.kind !== "session";
  const kinds = ["final", "on_time", "correction"];
  if (lines.some(({ results }) => results.some(({ kind }) => kind === "early"))) kinds.push("early");
  return [
    notices,
    timeline({
      label: `${value} of ${window.name}`,
      from,
      to,
      lines: drawn,
      maxGap: 1.5 * (window.every_ms ?? window.size_ms),
      hasSpans: window.kind === "session",
      band: canChange ? { from: firstOpen, to: publishing, label: "late events still count" } : undefined,
      rule: publishing === null ? undefined : { time: publishing, label: "watermark" },
    }),
    h(
      "div.legend",
      {},
      h(
        "div",
        {},
        lines.map(({ key, label, color }) => h("a.swatch", { class: color, href: linkOf(key) }, label)),
      ),
      h(
        "div",
        {},
        kinds.map((kind) => kindLabel(kind)),
      ),
    ),
  ];
}
