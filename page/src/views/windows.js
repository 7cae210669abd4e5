// One window: its chart, its leading keys, its corrections as they come, and its results as a table.

import { choose, chosen, chosenTime, linkWith } from "../address.js";
import { kindLabel } from "../charts/marks.js";
import { csvButton, select, subjectSelect, textInput, timeInput } from "../controls.js";
import { h } from "../dom.js";
import { live } from "../live.js";
import { brief, count, exact, keyLabel, keyParameter, numberOf } from "../numbers.js";
import { empty, once, panel, ranking, table } from "../parts.js";
import { LENGTHS, leadersOf, rangeOf } from "../results.js";
import { clock, iso, period, span, zoneName } from "../times.js";
import { describeWindow, plottedOf, windowChart } from "./window-chart.js";

/** @import { Child } from "../dom.js" */
/** @import { Deployment, Result, Window } from "../types.js" */
/** @import { Leaders, Range } from "../results.js" */
/** @import { Plotted } from "./window-chart.js" */

const ROWS = 25;
const CORRECTIONS_LISTED = 6;

/** @param {string | null} key */
const linkOf = (key) => linkWith({ key, page: null });

/** @type {(deployment: Deployment, window: Window) => Child} */
export function windowView(deployment, window) {
  const picker = subjectSelect("Window", window.name, deployment.windows);
  if (!window.is_stored) {
    const advice = "It has store = false, so its results go only to the topics. Read them with tidemark watch results.";
    return [h("div.controls", {}, picker), panel({ title: window.name }, empty("This window is not stored", advice))];
  }
  const charted = window.values.filter((one) => !one.is_list).map(({ name }) => name);
  const value = charted.find((name) => name === chosen("value")) ?? charted[0];
  const range = rangeOf(deployment, window);
  const leaders = window.key.length > 0 ? leadersOf(window, value, range) : undefined;
  const key = leaders ? chosen("key") : null;
  const plotted = plottedOf(window, range, leaders, key);
  const about = `${describeWindow(window)}. ${period(range.from, range.to)}, ${zoneName()}.`;
  const backToTop = key !== null && h("a.button", { href: linkOf(null) }, "Show the top keys");
  return [
    h(
      "div.controls",
      {},
      picker,
      value &&
        select(
          "Value",
          value,
          charted.map((name) => [name]),
          (value) => choose({ value }),
        ),
      leaders && textInput("Key", "key", window.key.length > 1 ? 'top keys, or ["a","b"]' : "top keys", { page: null }),
      rangeControls(range),
    ),
    h(
      "div.columns",
      {},
      h(
        "div.stack",
        {},
        panel(
          { title: value ?? window.name, about, actions: backToTop },
          windowChart(window, value, range, plotted, linkOf),
        ),
        resultsPanel(window, range, plotted),
      ),
      h("div.stack", {}, leaders && leadersPanel(leaders, value, plotted), correctionsPanel(window, value)),
    ),
  ];
}

/** @param {Range} range */
function rangeControls({ to, length }) {
  const lengths = LENGTHS.map((length) => [span(length)]);
  const until = (/** @type {number | null} */ to) => linkWith({ to: to === null ? null : iso(to), page: null });
  return [
    select("Range", span(length), lengths, (range) => choose({ range, page: null })),
    timeInput("Until", "to", { page: null }),
    h(
      "div.switch",
      {},
      h("a", { href: until(to - length / 2) }, "Earlier"),
      chosenTime("to") !== null && h("a", { key: "later", href: until(to + length / 2) }, "Later"),
      h("a", { key: "latest", href: until(null), "aria-current": chosenTime("to") === null && "true" }, "Latest"),
    ),
  ];
}

/** @type {(leaders: import("../polling.js").Loaded<Leaders>, value: string | undefined, plotted: Plotted) => Child} */
function leadersPanel(leaders, value = "", { lines }) {
  const first = leaders.data?.isOfOneWindow && leaders.data.items[0];
  const about = first ? `In the window ${period(first.start, first.end)}.` : "By each key's newest window.";
  const row = (/** @type {Result} */ ranked) => {
    const line = lines.find(({ key }) => key === keyParameter(ranked.key));
    const { key, values } = line?.results.find(({ start }) => start === ranked.start) ?? ranked;
    const [size, text] = [numberOf(values[value]) ?? 0, brief(values[value])];
    return { label: keyLabel(key), size, text, href: linkOf(keyParameter(key)), color: line?.color };
  };
  return panel(
    { title: value ? "Top keys" : "First keys", about },
    once(leaders, ({ items }) => (items.length > 0 ? ranking(items.map(row)) : empty("No keys in this range"))),
  );
}

/** @type {(result: Result, name: string) => Child} */
function change({ values, previous }, name) {
  const isChanged = previous && exact(previous[name]) !== exact(values[name]);
  return h("span", { title: exact(values[name]) }, isChanged && h("s", {}, brief(previous[name])), brief(values[name]));
}

/** @type {(window: Window, value: string | undefined) => Child} */
function correctionsPanel({ name, key }, value = "") {
  const own = live.corrections.filter((one) => one.window === name && one.kind === "correction");
  const row = (/** @type {Result} */ one) =>
    h(
      "li",
      { key: JSON.stringify([one.key, one.start, one.revision]) },
      h("time", { title: period(one.start, one.end) }, clock(one.start)),
      key.length > 0 ? h("a.name", { href: linkOf(keyParameter(one.key)) }, keyLabel(one.key)) : h("span.name"),
      h("span.number", {}, change(one, value)),
    );
  return panel(
    { title: "Corrections", about: "The newest, of any key, as late events arrive." },
    own.length > 0
      ? h("ol.feed", {}, own.slice(-CORRECTIONS_LISTED).reverse().map(row))
      : empty("None since this page was opened"),
  );
}

/** @type {(window: Window, range: Range, plotted: Plotted) => Child} */
function resultsPanel({ name, values }, { from, to }, { lines }) {
  const rows = lines.flatMap((line) =>
    line.results.map((result) => ({ line, result, start: Date.parse(result.start) })),
  );
  if (rows.length === 0) return null;
  rows.sort((one, other) => other.start - one.start);
  const last = Math.ceil(rows.length / ROWS);
  const page = Math.max(1, Math.min(Math.floor(Number(chosen("page"))) || 1, last));
  const cells = rows
    .slice((page - 1) * ROWS, page * ROWS)
    .map(({ line, result }) => [
      h("span.period", {}, period(result.start, result.end)),
      h("span.swatch", { class: line.color, title: line.label }, line.label),
      kindLabel(result.kind),
      ...values.map((value) => change(result, value.name)),
    ]);
  const headings = ["Window", "Key", "State", ...values.map((value) => `${value.is_list ? "" : "#"}${value.name}`)];
  const queries = lines.map(({ key }) => ({ key, from: iso(from), to: iso(to) }));
  /** @type {(text: string, to: number) => Child} */
  const turn = (text, to) => h("a.button", { href: to >= 1 && to <= last && linkWith({ page: String(to) }) }, text);
  const about = `${count(rows.length)} for the keys in the chart, newest first.`;
  return panel(
    { title: "Results", about, actions: csvButton(name, `window/${name}`, queries) },
    table("The table of results", headings, cells),
    last > 1 && h("div.pager", {}, `Page ${page} of ${last}`, turn("Newer", page - 1), turn("Older", page + 1)),
  );
}
