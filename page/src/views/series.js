// The items of a series, by index value and time, a page at a time.

import { choose, chosen, linkWith } from "../address.js";
import { csvButton, select, subjectSelect, textInput, timeInput } from "../controls.js";
import { h } from "../dom.js";
import { keyLabel, sentence } from "../numbers.js";
import { empty, notice, once, panel, table } from "../parts.js";
import { polled } from "../polling.js";
import { leadersOf, rangeOf } from "../results.js";
import { moment, zoneName } from "../times.js";

/** @import { Child } from "../dom.js" */
/** @import { Deployment, Page, Series } from "../types.js" */
/** @typedef {{ time: string, id: string, item: unknown }} Item */

const ITEMS_A_PAGE = 50;
const MAX_ITEM_CHARACTERS = 2000;
const ORDERS = [
  ["newest", "Newest first"],
  ["oldest", "Oldest first"],
];
const FIRST_PAGE = { after: null };

/** @type {(deployment: Deployment, series: Series) => Child} */
export function seriesView(deployment, series) {
  const order = chosen("order") === "oldest" ? "oldest" : "newest";
  const index = series.index ? chosen("index") : null;
  const advice = `This series is stored by ${series.index}, so it is read one value at a time.`;
  return [
    h(
      "div.controls",
      {},
      subjectSelect("Series", series.name, deployment.series),
      series.index && textInput("Index value", "index", series.index, FIRST_PAGE),
      timeInput("From", "from", FIRST_PAGE),
      timeInput("Until", "to", FIRST_PAGE),
      select("Order", order, ORDERS, (order) => choose({ order, ...FIRST_PAGE })),
    ),
    series.index && index === null
      ? panel({ title: "Items" }, empty("Choose an index value", advice, suggestions(deployment, series)))
      : itemsPanel(series, { index, from: chosen("from"), to: chosen("to"), reverse: order === "newest" }),
  ];
}

/** A series cannot list its index values, but a window with the same key knows the busy ones. @type {(deployment: Deployment, series: Series) => Child} */
function suggestions(deployment, { stream, index }) {
  const window = deployment.windows.find((one) => one.is_stored && one.stream === stream && one.key.join() === index);
  const value = window?.values.find(({ is_list }) => !is_list)?.name;
  const keys = window && leadersOf(window, value, rangeOf(deployment, window)).data?.items.map(({ key }) => key);
  const link = (/** @type {string} */ key) => h("a.button", { href: linkWith({ index: key }) }, keyLabel(key));
  return h("span.suggestions", {}, keys?.filter((key) => typeof key === "string").map(link));
}

/** @param {Item} item */
function cells({ time, id, item }) {
  const json = JSON.stringify(item);
  const text = json.length > MAX_ITEM_CHARACTERS ? `${json.slice(0, MAX_ITEM_CHARACTERS)}…` : json;
  return [moment(time), h("span.name", { title: id }, id), h("code.item", {}, text)];
}

/** @type {(series: Series, query: import("../api.js").Parameters) => Child} */
function itemsPanel({ name }, query) {
  const after = chosen("after");
  /** @type {import("../polling.js").Loaded<Page<Item>>} */
  const page = polled(["items", name, query, after], { seconds: 5 }, (get) =>
    get(`series/${name}`, { ...query, after, limit: ITEMS_A_PAGE }),
  );
  const next = page.data?.next;
  return panel(
    { title: "Items", about: `Times are in ${zoneName()}.`, actions: csvButton(name, `series/${name}`, [query]) },
    once(page, ({ items, warning }) => [
      warning && notice("warning", sentence(warning)),
      items.length > 0
        ? table("The table of items", ["Time", "Id", "Item"], items.map(cells))
        : empty("No items", "Check the index value, or widen the times."),
    ]),
    h(
      "div.pager",
      { key: "pager" },
      h("a.button", { href: after !== null && linkWith(FIRST_PAGE) }, "First page"),
      h("a.button", { href: next && linkWith({ after: next }) }, "Next page"),
    ),
  );
}
