// The pieces that every view is made of.

import { h } from "./dom.js";
import { sentence } from "./numbers.js";

/** @import { Child } from "./dom.js" */
/** @typedef {"good" | "warning" | "bad" | "neutral"} Tone */

/** @type {(heading: { title: string, about?: Child, actions?: Child }, ...content: Child[]) => Child} */
export const panel = ({ title, about, actions }, ...content) =>
  h(
    "section.panel",
    { key: title, "aria-label": title },
    h("header", {}, h("div", {}, h("h2", {}, title), about && h("p.about", {}, about)), actions),
    content,
  );

/** @type {(label: string, value: Child, note?: Child, picture?: Child) => Child} */
export const tile = (label, value, note, picture) =>
  h(
    "div.tile",
    {},
    h("dt", {}, label),
    h("dd.figure", {}, value),
    h("dd.about", {}, note),
    picture && h("dd", {}, picture),
  );

/** @type {(text: string, tone: string) => Child} */
export const badge = (text, tone) => h("span.badge", { class: tone }, text);

/** @type {(tone: Tone, text: string) => Child} */
export const notice = (tone, text) => h("p.notice", { key: text, class: tone, role: tone === "bad" && "alert" }, text);

/** @type {(title: string, ...advice: Child[]) => Child} */
export const empty = (title, ...advice) => h("div.empty", {}, h("strong", {}, title), h("p", {}, advice));

export const loading = () => h("div.empty.loading", { role: "status" }, "Loading…");

/**
 * Shows data once it is there, and says so if it could not be renewed.
 * @template Data
 * @param {import("./polling.js").Loaded<Data>} loaded
 * @param {(data: Data) => Child} show
 * @returns {Child}
 */
export function once({ data, error }, show) {
  if (data === undefined) return error ? notice("bad", sentence(error)) : loading();
  return [error && notice("bad", `This is out of date: ${error}.`), show(data)];
}

/** A heading that starts with "#" is of a column of numbers. @type {(label: string, headings: string[], rows: Child[][]) => Child} */
export function table(label, headings, rows) {
  const classes = headings.map((heading) => heading.startsWith("#") && "number");
  const head = headings.map((text, place) => h("th", { scope: "col", class: classes[place] }, text.replace(/^#/, "")));
  const body = rows.map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell, place) => h("td", { class: classes[place] }, cell)),
    ),
  );
  return scroller(label, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

/** @type {(label: string, content: Child) => Child} */
export const scroller = (label, content) =>
  h("div.scroller", { tabindex: 0, role: "group", "aria-label": label }, content);

/** @type {(label: string, done: number, whole: number) => Child} */
export const progress = (label, done, whole) =>
  h(
    "div.meter",
    { role: "progressbar", "aria-label": label, "aria-valuenow": done, "aria-valuemax": whole },
    h("span.neutral", { style: `width: ${(100 * done) / whole}%` }),
  );

/** @type {(rows: { label: string, size: number, text: string, href: string, color?: string }[]) => Child} */
export function ranking(rows) {
  const largest = Math.max(...rows.map(({ size }) => Math.abs(size))) || 1;
  const row = (/** @type {(typeof rows)[number]} */ { label, size, text, href, color }) =>
    h(
      "a",
      { href, title: label, class: color, style: `--size: ${(100 * Math.abs(size)) / largest}%` },
      h("span.name", {}, label),
      h("span.number", {}, text),
    );
  return h(
    "ol.ranking",
    {},
    rows.map((one) => h("li", {}, row(one))),
  );
}
