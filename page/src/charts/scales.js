// Where an axis has its ticks.

import { DAY, floor, HOUR, MINUTE, offsetAt, SECOND, wallClock } from "../times.js";

const TIME_STEPS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((count) => [count * SECOND, count * MINUTE]),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14, 30, 90, 180, 365, 730].map((count) => count * DAY),
].sort((one, other) => one - other);

/** Returns round values that take in zero and all of these. @param {number[]} values */
export function valueTicks(values) {
  const low = values.reduce((least, value) => Math.min(least, value), 0);
  const high = values.reduce((most, value) => Math.max(most, value), 0) || (low < 0 ? 0 : 1);
  const rough = Math.max((high - low) / 5, values.every(Number.isInteger) ? 1 : 0);
  const magnitude = 10 ** Math.floor(Math.log10(rough));
  const step = magnitude * ([1, 2, 5].find((factor) => factor * magnitude >= rough) ?? 10);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, place) => (first + place) * step);
}

/** @type {(from: number, to: number, most: number) => { time: number, label: string }[]} */
export function timeTicks(from, to, most) {
  const step = TIME_STEPS.find((step) => (to - from) / step <= most) ?? (to - from) / most;
  const ticks = [];
  for (let shown = floor(from + offsetAt(from), step) + step; shown - offsetAt(shown) < to; shown += step) {
    const time = shown - offsetAt(shown - offsetAt(shown));
    const text = wallClock(time);
    const isDate = step >= DAY || (step >= HOUR && text.endsWith("00:00:00"));
    ticks.push({ time, label: isDate ? text.slice(0, 10) : text.slice(11, step < MINUTE ? 19 : 16) });
  }
  return ticks;
}
