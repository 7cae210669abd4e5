// Controls, each of which changes the address.

import { choose, chosen, chosenTime, linkTo } from "./address.js";
import { call, messageOf } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./numbers.js";
import { redraw } from "./redraw.js";
import { fromWallClock, iso, wallClock } from "./times.js";

/** @import { Child } from "./dom.js" */
/** @import { Changes } from "./address.js" */
/** @typedef {{ target: HTMLInputElement }} Change */

/** @type {(label: string, control: Child) => Child} */
const labelled = (label, control) => h("label.control", { key: label }, h("span", {}, label), control);

/** Each option is a value and its text. @type {(label: string, value: string, options: string[][], pick: (value: string) => void) => Child} */
export const select = (label, value, options, pick) =>
  labelled(
    label,
    h(
      "select",
      { value, "aria-label": label, onchange: (/** @type {Change} */ { target }) => pick(target.value) },
      options.map(([value, text = value]) => h("option", { value }, text)),
    ),
  );

/** Picks what the view is about, which forgets its other choices. @type {(label: string, name: string, all: { name: string }[]) => Child} */
export const subjectSelect = (label, name, all) =>
  select(
    label,
    name,
    all.map((one) => [one.name]),
    (name) => location.assign(linkTo(chosen("view") ?? "", { name })),
  );

/** @type {(label: string, parameter: string, placeholder: string, also?: Changes) => Child} */
export function textInput(label, parameter, placeholder, also = {}) {
  const onchange = (/** @type {Change} */ { target }) => choose({ [parameter]: target.value || null, ...also });
  const plain = { type: "text", autocapitalize: "off", spellcheck: "false" };
  return labelled(label, h("input", { ...plain, value: chosen(parameter) ?? "", placeholder, onchange }));
}

/** @type {(label: string, parameter: string, also?: Changes) => Child} */
export function timeInput(label, parameter, also = {}) {
  const time = chosenTime(parameter);
  const onchange = (/** @type {Change} */ { target }) => {
    const time = fromWallClock(target.value);
    choose({ [parameter]: target.value && !Number.isNaN(time) ? iso(time) : null, ...also });
  };
  const value = time === null ? "" : wallClock(time).slice(0, 19);
  return labelled(label, h("input", { type: "datetime-local", step: 1, value, onchange }));
}

/** @type {{ view: string, text: string } | undefined} */
let csvRemark;

/** Saves the worker's CSV for each of the queries as one file. @type {(name: string, path: string, queries: import("./api.js").Parameters[]) => Child} */
export function csvButton(name, path, queries) {
  const save = async () => {
    const responses = await Promise.all(queries.map((query) => call(path, { ...query, format: "csv" })));
    const texts = await Promise.all(responses.map((response) => response.text()));
    const parts = texts.map((text, place) => (place === 0 ? text : text.slice(text.indexOf("\n") + 1)));
    const href = URL.createObjectURL(new Blob(parts, { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: `${name}.csv` }).click();
    URL.revokeObjectURL(href);
    return responses[0]?.headers.get("tidemark-warning");
  };
  const onclick = async () => {
    const remark = await save().catch(messageOf);
    csvRemark = remark ? { view: location.hash, text: sentence(remark) } : undefined;
    redraw();
  };
  const remark = csvRemark?.view === location.hash && h("span.remark", { role: "alert" }, csvRemark.text);
  return h("div.actions", {}, remark, h("button", { key: "save", type: "button", onclick }, "Download CSV"));
}
