// Finds a window's leading keys and their results, and lays the live corrections over what was read.

import { chosen, chosenTime } from "./address.js";
import { live, watermarksOf } from "./live.js";
import { keyParameter } from "./numbers.js";
import { polled } from "./polling.js";
import { DAY, floor, HOUR, iso, MINUTE, SECOND, span } from "./times.js";

/** @import { Deployment, Page, Result, Window } from "./types.js" */
/** @import { Heard } from "./live.js" */
/** @typedef {{ from: number, to: number, length: number, id: unknown[] }} Range */
/** @typedef {{ items: Result[], isOfOneWindow: boolean }} Leaders */
/** @typedef {Page<Result | Heard> & { since: number, until: number, isCut: boolean }} History */

export const LENGTHS = [MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY, 3650 * DAY];
export const MAX_RESULTS_OF_A_KEY = 2000;
/** A second attempt aims for this share of the most, which leaves room for denser traffic. */
const FULLNESS = 0.8;
const MAX_ATTEMPTS = 3;
const LEADERS = 10;
/** The publishers have long finished a window that the watermark passed this long ago. */
const SETTLING_MS = 2 * SECOND;

/** The range follows the stream's own clock, so old events show as well as live ones. @type {(deployment: Deployment, window: Window) => Range} */
export function rangeOf({ streams }, window) {
  const step = window.every_ms ?? Math.max(window.size_ms / 10, SECOND);
  // A session shows only once it has ended, and it may last for many gaps.
  const least = Math.max(30 * step, (window.kind === "session" ? 10 : 2) * window.size_ms);
  const usual = LENGTHS.find((length) => length >= least) ?? 3650 * DAY;
  const length = LENGTHS.find((length) => span(length) === chosen("range")) ?? usual;
  const [{ highest }, until] = [watermarksOf(window.stream), chosenTime("to")];
  const delay = streams.find(({ name }) => name === window.stream)?.watermark_delay_ms ?? 0;
  // Whole steps make every viewer ask the same question, so that they share its answer.
  const grain = Math.min(Math.max(step, length / 200), length / 10);
  const to = until ?? floor(highest === null ? live.at : highest + delay, grain) + grain;
  return { from: to - length, to, length, id: [length, until, highest === null] };
}

/** @type {(window: Window, value: string | undefined, range: Range) => import("./polling.js").Loaded<Leaders>} */
export function leadersOf({ name, stream, size_ms, every_ms }, by, { from, to, id }) {
  return polled(["leaders", name, by, id], { seconds: 6 }, async (get) => {
    const ranked = by ? { top: LEADERS, by } : { limit: LEADERS };
    const due = Math.min((watermarksOf(stream).publishing ?? to) - SETTLING_MS - size_ms, to - 1);
    // Where keys are many, one window is enough to rank them, and the whole range would take long to read.
    if (every_ms && due >= from) {
      const last = floor(due, every_ms);
      const { items } = await get(`window/${name}`, { ...ranked, from: iso(last - every_ms + 1), to: iso(last + 1) });
      if (items.length >= LEADERS) return { items: items.slice(-LEADERS), isOfOneWindow: true };
    }
    const { items } = await get(`window/${name}`, { ...ranked, latest: true, from: iso(from), to: iso(to) });
    return { items, isOfOneWindow: false };
  });
}

/**
 * A key's results come oldest first. Where they are too many, this asks again for a later part, judged by how dense they were.
 * @type {(get: import("./polling.js").Get, window: Window, key: string | null, range: Range) => Promise<History>}
 */
async function newestPartOf(get, { name }, key, { from, to }) {
  const startOf = (/** @type {Result | undefined} */ result) => (result ? Date.parse(result.start) : from);
  for (let since = from, attempt = 1; ; attempt++) {
    const query = { key, from: iso(since), to: iso(to) };
    /** @type {Page<Result>} */
    const page = await get(`window/${name}`, { ...query, limit: MAX_RESULTS_OF_A_KEY });
    const [first, last] = [startOf(page.items[0]), startOf(page.items.at(-1))];
    if (!page.next) return { ...page, since, until: to, isCut: since > from };
    if (attempt === MAX_ATTEMPTS) return { ...page, since, until: last + 1, isCut: true };
    const { items } = await get(`window/${name}`, { ...query, latest: true });
    since = Math.max(since, Math.floor(startOf(items[0]) - FULLNESS * (last - first)));
  }
}

/** @type {(window: Window, key: string | null, range: Range) => import("./polling.js").Loaded<History>} */
export function historyOf(window, key, range) {
  const { name } = window;
  /** @type {import("./polling.js").Loaded<History>} */
  const { data, error } = polled(["history", name, key, range.id], { seconds: 3, version: live.gaps }, (get) =>
    newestPartOf(get, window, key, range),
  );
  if (!data) return { error };
  const heard = live.corrections.filter((one) => one.window === name && keyParameter(one.key) === (key ?? "null"));
  // A correction outside the part that was read would stand alone.
  const shown = { ...range, from: Math.max(range.from, data.since), to: data.next ? data.until : range.to };
  return { data: { ...data, items: newest([...data.items, ...heard], shown) }, error };
}

/** Keeps each window's highest revision, in order of start. @type {(records: (Result | Heard)[], range: Range) => (Result | Heard)[]} */
function newest(records, { from, to }) {
  /** @type {Map<string, Result | Heard>} */
  const windows = new Map();
  for (const record of records) {
    const bounds = `${record.start} ${record.end}`;
    if (record.revision >= (windows.get(bounds)?.revision ?? 0)) windows.set(bounds, record);
  }
  return [...windows.values()]
    .filter(({ kind, start }) => kind !== "retraction" && Date.parse(start) >= from && Date.parse(start) < to)
    .sort((one, other) => Date.parse(one.start) - Date.parse(other.start));
}
