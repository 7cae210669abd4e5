// Keeps fresh what the view shows, and nothing else. A hidden tab draws nothing, so it asks for nothing.

import { call, messageOf, parseExactly } from "./api.js";
import { redraw } from "./redraw.js";

/** @import { Parameters } from "./api.js" */
/** @typedef {(path: string, parameters?: Parameters) => Promise<any>} Get */
/** @template Data @typedef {{ data?: Data, error?: string }} Loaded Data beside an error is from before it. */
/** @typedef {Loaded<any> & { dueAt: number, seconds: number, cost?: number, version?: unknown, request?: AbortController }} Entry */

/** A query rests this many times as long as it ran, which bounds its share of the worker. */
const REST_FACTOR = 40;
const MAX_REST_SECONDS = 120;
const RETRY_SECONDS = 3;

/** @type {Map<string, Entry>} */
const entries = new Map();
const used = new Set();

/**
 * Returns what is known so far, and loads it again when it is due.
 * @template Data
 * @param {unknown[]} subject What is asked. Data is never shown for another subject.
 * @param {{ seconds: number, version?: unknown }} pace A new version is loaded at once.
 * @param {(get: Get) => Promise<Data>} load
 * @returns {Loaded<Data>}
 */
export function polled(subject, { seconds, version }, load) {
  const id = JSON.stringify(subject);
  const entry = entries.get(id) ?? { dueAt: 0, seconds, version };
  entries.set(id, entry);
  used.add(id);
  const isOutdated = entry.version !== version;
  if (!entry.request && (isOutdated || performance.now() >= entry.dueAt)) {
    entry.version = version;
    refresh(entry, seconds, isOutdated ? 1 : Math.ceil(entry.seconds) - 1, load);
  }
  return entry;
}

/** @type {(entry: Entry, seconds: number, maxAgeSeconds: number, load: (get: Get) => Promise<unknown>) => Promise<void>} */
async function refresh(entry, seconds, maxAgeSeconds, load) {
  entry.request = new AbortController();
  const options = { signal: entry.request.signal, maxAgeSeconds };
  let costSeconds = 0;
  try {
    entry.data = await load(async (path, parameters) => {
      const response = await call(path, parameters, options);
      costSeconds += Number(response.headers.get("server-timing")?.split("dur=")[1] ?? 0) / 1000;
      return parseExactly(await response.text());
    });
    entry.error = undefined;
    // One slow answer may be a hiccup, so it takes two in a row to lengthen the rest.
    const rest = Math.min(costSeconds, entry.cost ?? 0) * REST_FACTOR;
    entry.seconds = Math.max(seconds, Math.min(rest, MAX_REST_SECONDS));
    entry.cost = costSeconds;
  } catch (error) {
    entry.error = messageOf(error);
  }
  entry.dueAt = performance.now() + 1000 * (entry.error ? RETRY_SECONDS : entry.seconds);
  entry.request = undefined;
  redraw();
}

/** Call it after each drawing. */
export function dropUnused() {
  for (const [id, entry] of entries) {
    if (used.has(id)) continue;
    entry.request?.abort();
    entries.delete(id);
  }
  used.clear();
}
