// Values over time. Places are percentages, so the chart fits any width without being measured.

import { h } from "../dom.js";
import { brief, compact } from "../numbers.js";
import { cursorHandlers, tooltip } from "./cursor.js";
import { mark } from "./marks.js";
import { timeTicks, valueTicks } from "./scales.js";

/** @import { Child } from "../dom.js" */
/**
 * @typedef {object} Point
 * @property {number} time
 * @property {number} end
 * @property {number} value
 * @property {unknown} shown The value with all its digits.
 * @property {string} [kind]
 * @property {{ value: number | null, shown: unknown }} [before] What a correction replaced.
 * @property {string} [news] A point that has just changed has a name for that change.
 */
/** @typedef {{ label: string, color: string, points: Point[] }} Line */
/**
 * @typedef {object} Chart
 * @property {string} label
 * @property {number} from
 * @property {number} to
 * @property {Line[]} lines
 * @property {number} maxGap Points that are further apart are not joined, because nothing is known between them.
 * @property {boolean} [hasSpans] Each point is then drawn to its end, and is joined to no other.
 * @property {{ from: number, to: number, label: string }} [band]
 * @property {{ time: number, label: string }} [rule]
 */
/** @typedef {{ x: (time: number) => number, y: (value: number) => number }} Scale */

/** With more points than this in a line, the marks would hide it. */
const MAX_MARKS = 200;
/** A crowded line has at most one mark in each stretch of this many percent. */
const MARK_SPACING = 2;
const MAX_CALLOUTS = 3;

/** @param {Chart} chart */
export function timeline(chart) {
  const { label, from, to, lines, maxGap, hasSpans } = chart;
  const points = lines.flatMap((line) => line.points);
  const ticks = valueTicks(points.flatMap(({ value, before }) => [value, before?.value ?? value]));
  const [low = 0, high = 1] = [ticks[0], ticks.at(-1)];
  /** @type {Scale} */
  const scale = {
    x: (time) => Number(((100 * (time - from)) / (to - from)).toFixed(3)),
    y: (value) => Number(((100 * (high - value)) / (high - low)).toFixed(3)),
  };
  const grid = ticks.map((value) => {
    const y = `${scale.y(value)}%`;
    return [h("line.grid", { x2: "100%", y1: y, y2: y }), h("text.value", { x: -8, y }, compact(value))];
  });
  const times = timeTicks(from, to, Math.min(innerWidth / 130, 8)).map(({ time, label }) =>
    h("text.time", { x: `${scale.x(time)}%`, y: "100%", dy: 20 }, label),
  );
  const paths = lines.map((line) => (hasSpans ? spans(line, scale) : path(line, scale, maxGap, lines.length === 1)));
  return h(
    "div.plot",
    { tabindex: 0, role: "group", "aria-label": `${label}. The arrow keys read its values.`, ...cursorHandlers(chart) },
    h(
      "svg",
      { "aria-hidden": "true" },
      h("g", {}, landmarks(chart, scale)),
      h("g", {}, grid, times),
      h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, paths),
      lines.map((line) => h("g", { class: line.color }, marks(line, scale))),
    ),
    h("div", {}, callouts(lines, scale)),
    tooltip(chart),
  );
}

/** @type {(chart: Chart, scale: Scale) => Child} */
function landmarks({ from, to, band, rule }, { x }) {
  const [left, right] = band ? [x(Math.max(band.from, from)), x(Math.min(band.to, to))] : [0, 0];
  const at = rule && rule.time >= from && rule.time <= to && `${x(rule.time)}%`;
  return [
    right > left && h("rect.band", { x: `${left}%`, width: `${right - left}%`, height: "100%" }),
    (right - left) * innerWidth > 30_000 && h("text.landmark", { x: `${left}%`, dx: 2, y: -8 }, band?.label),
    at && h("line.rule", { x1: at, x2: at, y2: "100%" }),
    at && h("text.landmark.of-rule", { x: at, y: -8 }, rule.label),
  ];
}

/** @type {(line: Line, scale: Scale, maxGap: number, isFilled: boolean) => Child} */
function path({ points, color }, { x, y }, maxGap, isFilled) {
  /** @type {Point[][]} */
  const runs = [];
  for (const point of points) {
    const run = runs.at(-1);
    if (run && point.time - (run.at(-1)?.time ?? 0) <= maxGap) run.push(point);
    else runs.push([point]);
  }
  // The closing step of no length makes a lone point show as a dot.
  const trace = (/** @type {Point[]} */ run) =>
    `M${run.map(({ time, value }) => `${x(time)},${y(value)}`).join("L")}h0`;
  const area = (/** @type {Point[]} */ run) => `${trace(run)}V${y(0)}H${x(run[0]?.time ?? 0)}Z`;
  return h(
    "g",
    { class: color },
    isFilled && h("path.area", { d: runs.map(area).join("") }),
    h("path.line", { d: runs.map(trace).join("") }),
  );
}

/** @type {(line: Line, scale: Scale) => Child} */
function spans({ points, color }, { x, y }) {
  const traces = points.map(({ time, end, value }) => `M${x(time)},${y(value)}H${Math.min(x(end), 100)}`);
  return h("g", { class: color }, h("path.line", { d: traces.join("") }));
}

/** One late event corrects hundreds of sliding windows. @type {(points: Point[], scale: Scale) => Point[]} */
function spacedCorrections(points, { x }) {
  const corrections = points.filter(({ kind }) => kind === "correction");
  const stretches = Map.groupBy(corrections, ({ time }) => Math.floor(x(time) / MARK_SPACING));
  return [...stretches.values()].flatMap((own) => own.findLast(({ news }) => news) ?? own.slice(-1));
}

/** @type {(line: Line, scale: Scale) => Child} */
function marks({ points }, { x, y }) {
  const marked = points.length > MAX_MARKS ? spacedCorrections(points, { x, y }) : points.filter(({ kind }) => kind);
  return marked.map(({ time, value, kind = "", before, news }) => {
    const [across, down] = [`${x(time)}%`, `${y(value)}%`];
    const earlier = typeof before?.value === "number" && before.value !== value && `${y(before.value)}%`;
    return h(
      "g",
      { key: `at ${time}` },
      earlier && h("line.before", { x1: across, x2: across, y1: earlier, y2: down }),
      earlier && h("svg", { x: across, y: earlier }, h("path.before.tick", { d: "M-4 0 H4" })),
      h("svg", { key: "mark", x: across, y: down }, news && h("circle.ripple", { key: news, r: 6 }), mark(kind)),
    );
  });
}

/** @type {(lines: Line[], scale: Scale) => Child} */
function callouts(lines, { x, y }) {
  const changed = lines.flatMap(({ points, color }) => {
    const own = points.filter((one) => one.news).map((one) => ({ ...one, color }));
    return points.length > MAX_MARKS ? own.slice(-1) : own;
  });
  return changed
    .slice(0, MAX_CALLOUTS)
    .map(({ time, value, shown, before, news, color }) =>
      h(
        "span.callout",
        { key: news, class: color, style: `left: clamp(2em, ${x(time)}%, 100% - 2em); top: ${y(value)}%` },
        `${before ? brief(before.shown) : "new"} → ${brief(shown)}`,
      ),
    );
}
