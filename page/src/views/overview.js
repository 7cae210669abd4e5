// Is it well? One sentence, then the streams, the work in progress, and a first look at the data.

import { linkTo } from "../address.js";
import { h } from "../dom.js";
import { findings } from "../health.js";
import { live } from "../live.js";
import { counted, share } from "../numbers.js";
import { loading, panel, progress } from "../parts.js";
import { leadersOf, rangeOf } from "../results.js";
import { roughly, SECOND } from "../times.js";
import { alertsOf } from "./alerts.js";
import { streamPanel } from "./stream.js";
import { describeWindow, plottedOf, windowChart } from "./window-chart.js";

/** @import { Child } from "../dom.js" */
/** @import { Deployment, Status, TableStatus } from "../types.js" */
/** @import { Finding } from "../health.js" */

/** Redis knows only what a rebuild has left, so its bar counts from the most that this page has seen. @type {Map<string, number>} */
const mostToRebuild = new Map();

/** @type {(deployment: Deployment, status: Status) => Child} */
export function overview(deployment, status) {
  const alerts = alertsOf(deployment);
  const [first, ...others] = findings(status, alerts);
  const linked = (/** @type {Finding} */ { text, view }) => (view ? h("a", { href: linkTo(view) }, text) : text);
  const isUndecided = first?.tone === "good" && !alerts.data && !live.outage;
  return [
    first && !isUndecided
      ? h(
          "section.verdict",
          { key: "verdict", class: first.tone },
          h("h2", {}, linked(first)),
          others.length > 0 &&
            h(
              "ul",
              {},
              others.map((one) => h("li.swatch", { class: one.tone }, linked(one))),
            ),
        )
      : h("section.verdict.quiet", { key: "verdict" }, loading()),
    workPanel(status),
    status.streams.map((stream) => streamPanel(status, stream)),
    firstWindowPanel(deployment),
  ];
}

/** @param {Status} status */
function workPanel({ windows, series, analyzers }) {
  /** @type {(label: string, text: string, done: number, whole: number) => Child} */
  const row = (label, text, done, whole) =>
    h("div.work", {}, h("strong", {}, label), h("span.about", {}, text), progress(label, done, whole));
  const backfills = [...windows, ...series].flatMap((/** @type {TableStatus} */ { name, backfill }) => {
    if (!backfill?.records_left) return [];
    const { records, records_left, seconds_left } = backfill;
    const time = seconds_left === null ? "" : `, about ${roughly(seconds_left * SECOND)} left`;
    const done = records - records_left;
    return [
      row(`Backfill of ${name}`, `${share(done, records)} of ${counted(records, "record")}${time}`, done, records),
    ];
  });
  const rebuilds = analyzers.flatMap(({ analyzer, records_to_rebuild: left }) => {
    const most = left ? Math.max(left, mostToRebuild.get(analyzer) ?? 0) : 0;
    mostToRebuild.set(analyzer, most);
    return left ? [row(`Rebuild of ${analyzer}`, `${counted(left, "record")} left`, most - left, most)] : [];
  });
  return backfills.length + rebuilds.length > 0 && panel({ title: "In progress" }, backfills, rebuilds);
}

/** @param {Deployment} deployment */
function firstWindowPanel(deployment) {
  const window = deployment.windows.find(({ is_stored }) => is_stored);
  const value = window?.values.find(({ is_list }) => !is_list)?.name;
  if (!window || !value) return null;
  const range = rangeOf(deployment, window);
  const plotted = plottedOf(window, range, window.key.length > 0 ? leadersOf(window, value, range) : undefined, null);
  const linkOf = (/** @type {string | null} */ key) => linkTo("windows", { name: window.name, key });
  const actions = h("a.button", { href: linkOf(null) }, "Explore");
  return panel(
    { title: `${value} in ${window.name}`, about: `${describeWindow(window)}.`, actions },
    windowChart(window, value, range, plotted, linkOf),
  );
}
