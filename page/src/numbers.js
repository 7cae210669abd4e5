// Numbers, keys and values as text.

/** @import { Key } from "./types.js" */

const WHOLE = new Intl.NumberFormat("en");
const ROUNDED = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

/** @param {unknown} value */
const digitsOf = (value) =>
  typeof value === "number" ? String(value) : /** @type {{ rawJSON?: string } | null} */ (value)?.rawJSON;

/** Returns null for what is no number. @param {unknown} value */
export function numberOf(value) {
  const digits = digitsOf(value);
  return digits === undefined ? null : Number(digits);
}

/** @param {number} number */
export const count = (number) => WHOLE.format(number);

/** @type {(number: number, thing: string) => string} */
export const counted = (number, thing) => `${count(number)} ${thing}${number === 1 ? "" : "s"}`;

/** This is for axes and rates, where the last digits say nothing. @param {number} number */
export const compact = (number) => (Math.abs(number) < 10_000 ? ROUNDED : COMPACT).format(number);

/** Rounding never makes some look like none, or most like all. @type {(part: number, whole: number) => string} */
export function share(part, whole) {
  if (part === 0 || part === whole) return part === 0 ? "0%" : "100%";
  const percent = (100 * part) / whole;
  return percent < 0.01 ? "<0.01%" : percent > 99.9 ? ">99.9%" : `${percent.toFixed(percent < 1 ? 2 : 1)}%`;
}

/** Shows every digit of any value that a window can have. @type {(value: unknown) => string} */
export function exact(value) {
  const digits = digitsOf(value);
  if (digits !== undefined) return digits.replace(/^-?\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
  if (Array.isArray(value)) return value.map((one) => `${one.item} (${exact(one.count ?? one.score)})`).join(", ");
  return value === null || value === undefined ? "–" : String(value);
}

/** Rounds a long fraction, and says so. @param {unknown} value */
export function brief(value) {
  const number = numberOf(value);
  if (number === null || !/\.\d{5}/.test(exact(value))) return exact(value);
  return `≈${Math.abs(number) < 100 ? ROUNDED.format(number) : exact(Number(number.toFixed(2)))}`;
}

/** Spells a key as the `key` parameter takes it. @param {Key} key */
export const keyParameter = (key) => (typeof key === "string" && key !== "null" ? key : JSON.stringify(key));

/** @type {(key: Key) => string} */
export const keyLabel = (key) =>
  Array.isArray(key) ? key.map(keyLabel).join(" · ") : key === "" ? '""' : (key ?? "(none)");

/** The worker's messages start in lower case and have no full stop. @param {string} message */
export const sentence = (message) => `${message.charAt(0).toUpperCase()}${message.slice(1)}.`;
