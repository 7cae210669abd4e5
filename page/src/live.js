// What the worker's events have told so far.

import { parseExactly } from "./api.js";
import { redraw } from "./redraw.js";

/** @import { Ledger, Report, Result, Status } from "./types.js" */
/** @typedef {Result & { heardAt: number }} Heard */

const MAX_SAMPLES = 90;
/** The rate is taken over about this long, because offsets are committed in steps. */
const RATE_MS = 8000;
/** Queries have a correction long before so many more have come. */
const MAX_CORRECTIONS = 5000;

export const live = {
  /** This is the last status that was found, which may be old if there is an `outage`. @type {Status | undefined} */
  status: undefined,
  /** The worker's clock said this at the last status. */
  at: 0,
  /** This says why there is no newer status. @type {string | undefined} */
  outage: undefined,
  /** This says why the worker is not ready. @type {string | null} */
  obstacle: null,
  /** It counts the times that corrections may have been missed. */
  gaps: 0,
  /** The newest is last. @type {Heard[]} */
  corrections: [],
  /** @type {{ at: number, read: Map<string, number> }[]} */
  samples: [],
};

/** @param {import("./events.js").Message} message */
export function take({ event, data }) {
  if (event === "status") takeReport(JSON.parse(data));
  else if (event === "gap") live.gaps += 1;
  else if (event === "down") live.outage = data;
  else if (event === "corrections") {
    const heard = parseExactly(data).map((/** @type {Result} */ one) => ({ ...one, heardAt: performance.now() }));
    live.corrections = live.corrections.concat(heard).slice(-MAX_CORRECTIONS);
  }
  redraw();
}

/** @param {Report} report */
function takeReport({ at, status, error, obstacle }) {
  live.outage = error;
  live.obstacle = obstacle;
  if (!status || Date.parse(at) === live.at) return;
  live.status = status;
  live.at = Date.parse(at);
  const read = new Map(status.streams.map(({ stream }) => [stream, ledgerOf(status, stream).read]));
  live.samples = [...live.samples, { at: live.at, read }].slice(-MAX_SAMPLES);
}

/** @type {(status: Status, stream?: string) => Ledger} */
export function ledgerOf(status, stream) {
  const sum = {
    read: 0,
    accepted: 0,
    filtered: 0,
    duplicates: 0,
    dead: 0,
    skipped: 0,
    too_late: 0,
    lost: 0,
    unusable: 0,
  };
  const names = /** @type {(keyof Ledger)[]} */ (Object.keys(sum));
  for (const { ledger } of status.partitions.filter((one) => !stream || one.stream === stream)) {
    for (const name of names) sum[name] += ledger[name];
  }
  return sum;
}

/** Returns the records a second since the page was opened, oldest first. @param {string} stream */
export function ratesOf(stream) {
  return live.samples.flatMap(({ at, read }, place) => {
    const earlier = live.samples.slice(0, place);
    const base = earlier.find((sample) => at - sample.at <= RATE_MS) ?? earlier.at(-1);
    const more = (read.get(stream) ?? 0) - (base?.read.get(stream) ?? 0);
    return base && more >= 0 && at > base.at ? [(1000 * more) / (at - base.at)] : [];
  });
}

/**
 * Returns the watermarks that publish the stream's windows and that make them final, and the highest of any partition.
 * @param {string} stream
 */
export function watermarksOf(stream) {
  const own = live.status?.streams.find((one) => one.stream === stream);
  const all = (live.status?.partitions ?? []).flatMap((one) =>
    one.stream === stream && one.watermark ? [Date.parse(one.watermark)] : [],
  );
  const highest = all.length > 0 ? Math.max(...all) : null;
  /** @param {import("./types.js").Holder | null | undefined} holder */
  const of = (holder) => (holder ? (holder.watermark ? Date.parse(holder.watermark) : null) : highest);
  return { publishing: of(own?.publishing_held_by), finality: of(own?.finality_held_by), highest };
}
