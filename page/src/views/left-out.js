// What a stream left out, grouped by reason: exact counts from the status, and the newest examples from the topics.

import { h } from "../dom.js";
import { count, sentence } from "../numbers.js";
import { badge, empty, notice, panel } from "../parts.js";
import { polled } from "../polling.js";
import { moment, roughly } from "../times.js";

/** @import { Child } from "../dom.js" */
/** @import { Example, Status, Stream } from "../types.js" */
/** @typedef {import("../polling.js").Loaded<Record<string, Example[]>>} Examples */

/** The worker puts names between backticks. @param {string} message */
function explanation(message) {
  const parts = sentence(message).split(/`([\w.-]+)`/);
  return h(
    "p",
    {},
    parts.map((part, place) => (place % 2 ? h("code", {}, part) : part)),
  );
}

/** @param {Example} example */
function exampleRow({ message, at, source, time, watermark, text, is_cut }) {
  const behind = time && watermark && `${roughly(Date.parse(watermark) - Date.parse(time))} behind the watermark`;
  const facts = [at && moment(at), source, behind].filter(Boolean).join(" · ");
  return h("li", {}, h("span.about", {}, facts), h("code", {}, text, is_cut && "…"), message && explanation(message));
}

/** @type {(stream: Stream, status: Status) => Child} */
export function leftOutPanels({ name }, status) {
  /** @type {Examples} */
  const leftOut = polled(["left-out", name], { seconds: 10 }, (get) => get(`left-out/${name}`));
  const problems = status.problems.filter(({ stream }) => stream === name);
  // These examples cost the worker a second pass over the newest records, so only a stream that has some asks for them.
  /** @type {Examples} */
  const unusable = problems.some(({ problem }) => problem === "unusable")
    ? polled(["unusable", name], { seconds: 15 }, (get) => get(`unusable/${name}`))
    : {};
  const [data, error] = [{ ...leftOut.data, ...unusable.data }, leftOut.error ?? unusable.error];
  const group = (/** @type {Status["problems"][number]} */ { problem, subject, count: events, message }) => {
    const examples = data[problem]?.filter((one) => one.subject === subject) ?? [];
    return h(
      "div.reason",
      {},
      h(
        "h3",
        {},
        subject || "a leap in time",
        events > 0 && badge(count(events), problem === "dead" ? "bad" : "warning"),
      ),
      examples.length > 0 ? h("ol.examples", {}, examples.map(exampleRow)) : explanation(message),
    );
  };
  /** @type {(title: string, about: string, kinds: string[]) => Child} */
  const part = (title, about, kinds) => {
    const own = problems.filter(({ problem }) => kinds.includes(problem));
    return panel({ title, about }, own.length > 0 ? own.map(group) : empty("None so far"));
  };
  return [
    error && notice("bad", `The newest examples cannot be read: ${error}.`),
    h(
      "div.thirds",
      { key: "left out" },
      part("Too-late events", "By window. They still count in series and analyzers.", ["too_late", "leap"]),
      part("Dead letters", "By reason. They count nowhere.", ["dead"]),
      part("Unusable values", "By field. The rest of each event counts.", ["unusable", "guessed", "missing_field"]),
    ),
  ];
}
