// Times and durations as text, in UTC or in the viewer's zone.

import { chosen } from "./address.js";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** @type {[number, string][]} */
const UNITS = [
  [DAY, "d"],
  [HOUR, "h"],
  [MINUTE, "m"],
  [SECOND, "s"],
  [1, "ms"],
];

export const isLocal = () => chosen("tz") === "local";

export const zoneName = () => (isLocal() ? new Intl.DateTimeFormat().resolvedOptions().timeZone : "UTC");

/** The shown clock is this far ahead of UTC. @param {number} time */
export const offsetAt = (time) => (isLocal() ? -new Date(time).getTimezoneOffset() * MINUTE : 0);

/** @param {number} time */
export const iso = (time) => new Date(time).toISOString().replace(".000", "");

/** Gives the form that a `datetime-local` input has. @param {number | string} time */
export function wallClock(time) {
  const millis = new Date(time).getTime();
  return iso(millis + offsetAt(millis)).slice(0, -1);
}

/** @param {string} text */
export const fromWallClock = (text) => Date.parse(isLocal() ? text : `${text}Z`);

/** @param {number | string} time */
export const moment = (time) => wallClock(time).replace("T", " ");

/** @param {number | string} time */
export const clock = (time) => wallClock(time).slice(11, 19);

/** @type {(start: number | string, end: number | string) => string} */
export function period(start, end) {
  const [from, to] = [moment(start), moment(end)];
  return `${from} – ${from.slice(0, 10) === to.slice(0, 10) ? to.slice(11) : to}`;
}

/** Spells a duration exactly, as the configuration does. @param {number} millis */
export function span(millis) {
  let rest = millis;
  const parts = UNITS.map(([length, unit]) => {
    const whole = Math.floor(rest / length);
    rest -= whole * length;
    return whole > 0 ? `${whole}${unit}` : "";
  });
  return parts.join("") || "0s";
}

/** Keeps a duration's two largest units. @param {number} millis */
export function roughly(millis) {
  const place = UNITS.findIndex(([length]) => millis >= length);
  const [step = 1] = UNITS[place + 1] ?? [];
  if (millis >= SECOND && millis < MINUTE) return `${Number((millis / SECOND).toFixed(millis < 10 * SECOND ? 1 : 0))}s`;
  return span(Math.max(0, Math.floor(millis / step) * step));
}

/** @type {(time: number, step: number) => number} */
export const floor = (time, step) => Math.floor(time / step) * step;
