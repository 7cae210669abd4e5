// How late a stream's events arrive, and what other settings would have made of them.

import { choose, chosen } from "../address.js";
import { select, subjectSelect } from "../controls.js";
import { h } from "../dom.js";
import { count, counted, share } from "../numbers.js";
import { empty, once, panel, scroller, tile } from "../parts.js";
import { polled } from "../polling.js";
import { roughly, span } from "../times.js";
import { leftOutPanels } from "./left-out.js";

/** @import { Child } from "../dom.js" */
/** @import { Arrivals, Deployment, Outcome, Status, Stream, Window } from "../types.js" */

/** @type {(deployment: Deployment, stream: Stream, status: Status) => Child} */
export function latenessView(deployment, stream, status) {
  const windows = deployment.windows.filter((one) => one.stream === stream.name);
  const window = windows.find(({ name }) => name === chosen("window")) ?? windows[0];
  /** @type {import("../polling.js").Loaded<Arrivals>} */
  const arrivals = polled(["lateness", stream.name], { seconds: 15 }, (get) => get(`lateness/${stream.name}`));
  const sample = arrivals.data?.windows.find((one) => one.window === window?.name);
  const isCurrent = (/** @type {Outcome} */ one) =>
    one.watermark_delay_ms === stream.watermark_delay_ms && one.allowed_lateness_ms === window?.allowed_lateness_ms;
  const size = arrivals.data
    ? `A sample of ${counted(arrivals.data.events, "event")} from the end of each partition. `
    : "";
  return [
    h(
      "div.controls",
      {},
      subjectSelect("Stream", stream.name, deployment.streams),
      window &&
        select(
          "Window",
          window.name,
          windows.map(({ name }) => [name]),
          (window) => choose({ window }),
        ),
    ),
    panel(
      {
        title: "How late events arrive",
        about: `${size}Each is measured against the newest event before it in its partition.`,
      },
      once(arrivals, (data) =>
        data.events > 0
          ? [figures(data, sample?.choices.find(isCurrent)), histogram(data, stream, window)]
          : empty("No events to measure", "The end of this stream's topics holds no usable event."),
      ),
    ),
    sample &&
      sample.events > 0 &&
      panel(
        {
          title: "What other settings would have caught",
          about: `The same events in ${sample.window}. A longer delay publishes later, and a longer allowance keeps windows open.`,
        },
        choiceTable(sample.events, sample.choices, isCurrent),
      ),
    leftOutPanels(stream, status),
  ];
}

/** @type {(arrivals: Arrivals, outcome: Outcome | undefined) => Child} */
function figures({ p50_ms, p99_ms, max_ms }, outcome) {
  const { on_time = 0, corrected = 0, too_late = 0 } = outcome ?? {};
  const all = on_time + corrected + too_late;
  /** @type {(label: string, events: number) => Child} */
  const part = (label, events) => all > 0 && tile(label, share(events, all), counted(events, "event"));
  return h(
    "dl.tiles",
    {},
    part("On time", on_time),
    part("Made a correction", corrected),
    part("Too late", too_late),
    tile("99% are within", roughly(p99_ms), `half within ${roughly(p50_ms)}, and all within ${roughly(max_ms)}`),
  );
}

/** @type {(arrivals: Arrivals, stream: Stream, window: Window | undefined) => Child} */
function histogram({ histogram: bins }, { watermark_delay_ms: delay }, window) {
  const allowance = window?.allowed_lateness_ms ?? Number.POSITIVE_INFINITY;
  const tallest = Math.log1p(Math.max(...bins.map(({ events }) => events)));
  const zones = [
    { tone: "good", title: `Within watermark_delay, ${span(delay)}`, fate: "always on time", until: delay },
    {
      tone: "warning",
      title: window ? `Within allowed_lateness, ${span(allowance)} more` : "Beyond it",
      fate: "may correct a result",
      until: delay + allowance,
    },
    { tone: "bad", title: "Beyond both", fate: "may be too late", until: Number.POSITIVE_INFINITY },
  ];
  const bar = (/** @type {Arrivals["histogram"][number]} */ { up_to_ms, events }) =>
    h(
      "li",
      { title: counted(events, "event"), style: `--size: ${Math.log1p(events) / tallest}` },
      h("span.bin", {}, up_to_ms === 0 ? "in order" : `≤ ${span(up_to_ms)}`),
      h("span.bar"),
      h("span.number", {}, events > 0 && count(events)),
    );
  const groups = zones.map(({ tone, title, fate, until }, place) => {
    const own = bins.filter(({ up_to_ms }) => up_to_ms <= until && up_to_ms > (zones[place - 1]?.until ?? -1));
    const heading = h("p", {}, h("strong", {}, title), h("span.about", {}, fate));
    return (
      own.length > 0 &&
      h("div.zone", { class: tone, style: `--bins: ${own.length}` }, heading, h("ol", {}, own.map(bar)))
    );
  });
  return [
    h("div.histogram", {}, groups),
    h("p.about", {}, "The bars are on a logarithmic scale, so that rare stragglers show."),
  ];
}

/** @type {(events: number, choices: Outcome[], isCurrent: (one: Outcome) => boolean) => Child} */
function choiceTable(events, choices, isCurrent) {
  const rows = [...Map.groupBy(choices, (one) => one.watermark_delay_ms)];
  const allowances = (rows[0]?.[1] ?? []).map((one) => h("th.number", { scope: "col" }, span(one.allowed_lateness_ms)));
  const cell = (/** @type {Outcome} */ one) =>
    h(
      "td.number.heat",
      {
        "aria-current": isCurrent(one) && "true",
        title: `${count(one.corrected)} corrections, and ${count(one.too_late)} too late`,
        style: `--heat: ${Math.log1p(one.too_late) / Math.log1p(events)}`,
      },
      isCurrent(one) && h("span.about", {}, "now "),
      share(one.too_late, events),
    );
  const head = [
    h(
      "tr",
      {},
      h("th", { rowspan: 2, scope: "col" }, "watermark_delay"),
      h("th.number", { rowspan: 2, scope: "col" }, "On time"),
      h("th.over", { colspan: allowances.length, scope: "colgroup" }, "Too late, with this allowed_lateness"),
    ),
    h("tr", {}, allowances),
  ];
  const body = rows.map(([delay, own]) =>
    h(
      "tr",
      {},
      h("th", { scope: "row" }, span(delay)),
      h("td.number", {}, share(own[0]?.on_time ?? 0, events)),
      own.map(cell),
    ),
  );
  return scroller("The table of settings", h("table.choices", {}, h("thead", {}, head), h("tbody", {}, body)));
}
