// Says whether the deployment is well, in sentences, the gravest first.

import { ledgerOf, live, ratesOf } from "./live.js";
import { compact, counted, sentence, share } from "./numbers.js";
import { floor, moment, roughly, SECOND } from "./times.js";

/** @import { Alerts, Status, StreamStatus } from "./types.js" */
/** @typedef {{ tone: import("./parts.js").Tone, text: string, view?: string }} Finding */

/** A busy stream always has some records on their way. */
const USUAL_LAG = 1000;
const USUAL_LAG_SECONDS = 10;
const USUAL_SHARE_LEFT_OUT = 0.01;
const GRAVITY = ["bad", "warning", "good", "neutral"];

/** @type {(tone: Finding["tone"], text: string, view?: string) => Finding} */
const finding = (tone, text, view) => ({ tone, text, view });

/** @param {StreamStatus} status */
function ofStream({ stream, is_running, lag, slow }) {
  const rate = ratesOf(stream).at(-1) ?? 0;
  const isBehind = lag > Math.max(USUAL_LAG, rate * USUAL_LAG_SECONDS);
  return [
    is_running === false && finding("bad", `No worker is reading the stream ${stream}.`),
    is_running === null && finding("warning", `Kafka does not say whether a worker reads the stream ${stream}.`),
    isBehind && finding("warning", `The stream ${stream} is ${counted(lag, "record")} behind.`),
    ...slow.slice(0, 1).map(({ topic, partition, behind_seconds }) => {
      const behind = roughly(behind_seconds * SECOND);
      return finding(
        "warning",
        `The clock of ${topic}:${partition} is ${behind} behind, so its events come as corrections.`,
      );
    }),
  ];
}

/** @param {Status} status */
function ofLedger(status) {
  const { read, dead, too_late, unusable, lost } = ledgerOf(status);
  /** @type {(number: number, text: string) => Finding | false} */
  const leftOut = (number, text) =>
    number > 0 && finding(number > read * USUAL_SHARE_LEFT_OUT ? "warning" : "neutral", text, "lateness");
  return [
    lost > 0 && finding("warning", `Kafka deleted ${counted(lost, "record")} that had not been read.`),
    leftOut(dead, `${counted(dead, "record")} could not be used, which is ${share(dead, read)} of all.`),
    leftOut(too_late, `${counted(too_late, "event")} came too late for a window.`),
    leftOut(unusable, `${counted(unusable, "event")} had a value that could not be used.`),
    ...status.problems
      .filter(({ problem }) => problem === "missing_field")
      .map(({ message }) => finding("warning", sentence(message), "lateness")),
  ];
}

/** @param {Status} status */
function ofStores({ analyzers, publisher, windows, series }) {
  return [
    ...analyzers.map(({ analyzer, problem, records_to_rebuild }) => {
      if (records_to_rebuild) return finding("warning", `The analyzer ${analyzer} is being rebuilt from Kafka.`);
      const text = problem?.startsWith("it ") ? `the analyzer ${analyzer}${problem.slice(2)}` : problem;
      return text !== null && finding("warning", sentence(text));
    }),
    publisher?.is_crowded &&
      finding("warning", "Open windows fill the state budget, so partitions that lead may wait."),
    publisher &&
      publisher.lag > USUAL_LAG &&
      finding("warning", `Publishing is ${counted(publisher.lag, "message")} behind.`),
    ...[...windows, ...series].map(
      ({ name, backfill }) =>
        Boolean(backfill?.records_left) && finding("neutral", `A backfill is giving ${name} its past.`),
    ),
  ];
}

/** @param {Status} status */
function allWell(status) {
  const rates = status.streams.map(({ stream }) => ratesOf(stream).at(-1));
  const rate = rates.reduce((/** @type {number} */ sum, rate) => sum + (rate ?? 0), 0);
  const silence = Math.min(...status.streams.map(({ silent_seconds }) => silent_seconds ?? 0));
  if (ledgerOf(status).read === 0) return "Tidemark is running, and waits for its first event.";
  if (rate === 0 && silence >= USUAL_LAG_SECONDS)
    return `All is read, and no event has come for ${roughly(silence * SECOND)}.`;
  return `All is well: Tidemark keeps up${rate > 0 ? ` with ${compact(Number(rate.toPrecision(3)))} records a second` : ""}.`;
}

/** @type {(status: Status, alerts: import("./polling.js").Loaded<Alerts>) => Finding[]} */
export function findings(status, { data, error }) {
  const raised = data?.standing_count ?? 0;
  const found = [
    live.outage !== undefined && finding("bad", sentence(live.outage)),
    live.outage !== undefined && finding("bad", `The figures below are from ${moment(floor(live.at, SECOND))}.`),
    live.obstacle !== null && finding("bad", `This worker is not ready: ${live.obstacle}.`),
    ...status.streams.flatMap(ofStream),
    ...ofStores(status),
    ...ofLedger(status),
  ].filter((one) => !!one);
  const isWell = found.every(({ tone }) => tone === "neutral");
  const alerts = `${counted(raised, "alert")} ${raised === 1 ? "is" : "are"} raised.`;
  if (raised > 0) found.push(finding("warning", isWell ? `Tidemark keeps up, and ${alerts}` : alerts, "alerts"));
  else if (error) found.push(finding("warning", `It is not known whether an alert is raised: ${error}.`));
  else if (isWell) found.push(finding("good", allWell(status)));
  return found.sort((one, other) => GRAVITY.indexOf(one.tone) - GRAVITY.indexOf(other.tone));
}
