// Each kind of result has a shape of its own, so that colour is free to tell the keys apart.

import { h } from "../dom.js";

/** @import { Child } from "../dom.js" */

/** @type {Record<string, string>} */
export const KIND_NAMES = { early: "early", on_time: "on time", correction: "corrected", final: "final" };

/** @type {(kind: string) => Child} */
export const mark = (kind) =>
  kind === "correction"
    ? h("path.mark.correction", { d: "M0 -5.5 L5.5 0 L0 5.5 L-5.5 0 Z" })
    : h("circle.mark", { class: kind, r: kind === "final" ? 2.25 : 3 });

/** @type {(kind: string, text?: string) => Child} */
export const kindLabel = (kind, text = KIND_NAMES[kind]) =>
  h("span.kind", { class: kind }, h("svg", { viewBox: "-7 -7 14 14", "aria-hidden": "true" }, mark(kind)), text);

/** @param {number[]} values */
export function sparkline(values) {
  const highest = Math.max(...values) * 1.15 || 1;
  const points = values.map((value, place) => `${place},${1 - value / highest}`).join(" ");
  const last = Math.max(values.length - 1, 1);
  return h(
    "svg.sparkline.color-0",
    { viewBox: `0 0 ${last} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
    values.length > 1 && [h("polygon.area", { points: `0,1 ${points} ${last},1` }), h("polyline.line", { points })],
  );
}
