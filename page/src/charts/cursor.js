// The time that the pointer or the arrow keys pick on a chart, and the values there.

import { h } from "../dom.js";
import { brief } from "../numbers.js";
import { redraw } from "../redraw.js";
import { period } from "../times.js";
import { kindLabel } from "./marks.js";

/** @import { Chart } from "./timeline.js" */

/** @type {{ chart: string, time: number } | undefined} */
let cursor;

/** @param {Chart} chart */
export function cursorHandlers({ label, lines, from, to }) {
  const times = () => [...new Set(lines.flatMap(({ points }) => points.map(({ time }) => time)))].sort((a, b) => a - b);
  /** @param {number | undefined} time */
  const moveTo = (time) => {
    if (time === cursor?.time) return;
    cursor = time === undefined ? undefined : { chart: label, time };
    redraw();
  };
  /** @param {PointerEvent & { currentTarget: Element }} event */
  const point = ({ clientX, currentTarget }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    const aim = from + ((clientX - left) / width) * (to - from);
    moveTo(times().sort((one, other) => Math.abs(one - aim) - Math.abs(other - aim))[0]);
  };
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    const all = times();
    const place = cursor ? all.indexOf(cursor.time) : all.length;
    const wanted = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: all.length }[event.key];
    if (event.key === "Escape") moveTo(undefined);
    if (wanted === undefined) return;
    event.preventDefault();
    moveTo(all[Math.max(0, Math.min(wanted, all.length - 1))]);
  };
  // A finger leaves as soon as it is lifted, and then there would be nothing to read.
  const onpointerleave = (/** @type {PointerEvent} */ { pointerType }) => pointerType === "touch" || moveTo(undefined);
  return { onpointermove: point, onpointerdown: point, onpointerleave, onkeydown, onblur: () => moveTo(undefined) };
}

/** @param {Chart} chart */
export function tooltip({ label, lines, from, to }) {
  const time = cursor?.chart === label ? cursor.time : Number.NaN;
  const found = lines.flatMap((line) =>
    line.points.filter((one) => one.time === time).map((point) => ({ line, point })),
  );
  if (!found[0]) return null;
  const place = (time - from) / (to - from);
  const rows = found
    .toSorted((one, other) => other.point.value - one.point.value)
    .map(({ line, point: { shown, before, kind } }) => [
      h("span.swatch", { class: line.color }, line.label),
      h("span.number", {}, before && h("s", {}, brief(before.shown)), brief(shown)),
      h("span", {}, kind && kindLabel(kind)),
    ]);
  return h(
    "div.cursor",
    { style: `--at: ${100 * place}%`, class: place > 0.5 && "leftwards" },
    h("div.tooltip", { role: "status" }, h("strong", {}, period(time, found[0].point.end)), rows),
  );
}
