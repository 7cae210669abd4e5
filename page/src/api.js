// Calls `/v1`. The token goes in a header, and is kept only for as long as the tab is.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Parameters */

const TOKEN = "tidemark-token";

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);

/** Ids and exact sums can have more digits than a double. @param {string} text */
export function parseExactly(text) {
  if (!/[\d.]{16}/.test(text)) return JSON.parse(text);
  /** @type {(name: string, value: unknown, context?: { source?: string }) => unknown} */
  const keepDigits = (_, value, { source = "" } = {}) =>
    typeof value === "number" && source.length > 15 && String(value) !== source
      ? Reflect.get(JSON, "rawJSON")(source)
      : value;
  return JSON.parse(text, keepDigits);
}

/**
 * @param {string} path
 * @param {Parameters} parameters
 * @param {{ signal?: AbortSignal, maxAgeSeconds?: number }} options With an age, viewers can share one answer.
 */
export async function call(path, parameters = {}, { signal, maxAgeSeconds } = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value !== null && value !== undefined);
  const query = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  const headers = new Headers(maxAgeSeconds ? { "cache-control": `max-age=${maxAgeSeconds}` } : {});
  const token = sessionStorage.getItem(TOKEN);
  // No header can hold other characters, so such a token is a wrong one.
  if (token !== null && /^[ -~]*$/.test(token)) headers.set("authorization", `Bearer ${token}`);
  const response = await fetch(`v1/${path}?${query}`, { headers, signal, cache: "no-store" }).catch(() => {
    throw new Refusal(0, "the worker does not answer");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error ?? `the answer had the status ${response.status}`);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
