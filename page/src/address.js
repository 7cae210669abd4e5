// The view lives in the address's fragment, so it can be shared and the back button works.

/** @typedef {Record<string, string | null>} Changes A null takes the parameter out. */

const current = () => new URLSearchParams(location.hash.slice(1));

/** @param {string} name */
export const chosen = (name) => current().get(name);

/** Returns the time in this parameter, if it holds one. @param {string} name */
export function chosenTime(name) {
  const time = Date.parse(chosen(name) ?? "");
  return Number.isNaN(time) ? null : time;
}

/** @type {(changes: Changes, parameters?: URLSearchParams) => string} */
export function linkWith(changes, parameters = current()) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) parameters.delete(name);
    else parameters.set(name, value);
  }
  return `#${parameters}`;
}

/** Only the time zone is carried to another view. @type {(view: string, changes?: Changes) => string} */
export const linkTo = (view, changes = {}) => linkWith({ view, ...changes, tz: chosen("tz") }, new URLSearchParams());

/** @param {Changes} changes */
export function choose(changes) {
  location.hash = linkWith(changes);
}
