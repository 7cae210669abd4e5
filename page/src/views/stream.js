// Where one stream stands: its rate, lag, watermark and ledger, and the partition that holds it back.

import { sparkline } from "../charts/marks.js";
import { h } from "../dom.js";
import { ledgerOf, live, ratesOf, watermarksOf } from "../live.js";
import { compact, count, counted } from "../numbers.js";
import { badge, panel, table, tile } from "../parts.js";
import { clock, moment, roughly, SECOND, wallClock, zoneName } from "../times.js";

/** @import { Child } from "../dom.js" */
/** @import { Holder, Ledger, PartitionStatus, Status, StreamStatus } from "../types.js" */

/** @type {[keyof Ledger, string][]} */
const FATES = [
  ["accepted", "good"],
  ["filtered", "neutral"],
  ["duplicates", "color-3"],
  ["dead", "bad"],
  ["skipped", "quiet"],
];
const MAX_PARTITIONS_LISTED = 200;

/** @type {(status: Status, stream: StreamStatus) => Child} */
export function streamPanel(status, stream) {
  const partitions = status.partitions.filter((one) => one.stream === stream.stream);
  const topics = [...new Set(partitions.map(({ topic }) => topic))].join(", ");
  const [rates, ledger] = [ratesOf(stream.stream), ledgerOf(status, stream.stream)];
  const [rate, { publishing }] = [rates.at(-1), watermarksOf(stream.stream)];
  const silence = stream.silent_seconds ?? 0;
  const pace = rate === 0 && silence > 0 ? `no event for ${roughly(silence * SECOND)}` : "records a second";
  return panel(
    { title: `Stream ${stream.stream}`, about: `${topics}, ${counted(partitions.length, "partition")}` },
    h(
      "dl.tiles",
      {},
      rate === undefined
        ? tile("Rate", "…", "being measured")
        : tile("Rate", compact(Number(rate.toPrecision(3))), pace, sparkline(rates)),
      tile("Lag", count(stream.lag), "records to be read"),
      publishing === null
        ? tile("Watermark", "–", "there is none yet")
        : tile(
            "Watermark",
            clock(publishing),
            `${wallClock(publishing).slice(0, 10)} ${zoneName()}, ${roughly(live.at - publishing)} ago`,
          ),
      tile("Read", count(ledger.read), `${count(ledger.too_late)} too late for a window`),
    ),
    h(
      "div.meter",
      {},
      FATES.map(([fate, tone]) => ledger[fate] > 0 && h("span", { class: tone, style: `flex: ${ledger[fate]}` })),
    ),
    h(
      "ul.ledger",
      { "aria-label": "Ledger" },
      FATES.map(([fate, tone]) => h("li.swatch", { class: tone }, h("strong", {}, count(ledger[fate])), ` ${fate}`)),
    ),
    h("p.holders", {}, holders(stream)),
    h("details", {}, h("summary", {}, "Partitions"), partitionTable(partitions, stream.publishing_held_by)),
  );
}

/** @param {StreamStatus} stream */
function holders({ publishing_held_by: publishing, finality_held_by: finality }) {
  const named = (/** @type {Holder} */ { topic, partition, reason }) => [
    h("code", {}, `${topic}:${partition}`),
    `, because ${reason}. `,
  ];
  const isSame = publishing?.topic === finality?.topic && publishing?.partition === finality?.partition;
  return [
    publishing
      ? ["New windows wait for ", named(publishing)]
      : "Every partition is idle, so windows are published by the wall clock. ",
    finality && !isSame && ["Final results wait for ", named(finality)],
  ];
}

/** @type {(partitions: PartitionStatus[], holder: Holder | null) => Child} */
function partitionTable(partitions, holder) {
  const isCut = partitions.length > MAX_PARTITIONS_LISTED;
  const listed = isCut
    ? partitions.toSorted((one, other) => other.lag - one.lag).slice(0, MAX_PARTITIONS_LISTED)
    : partitions;
  const rows = listed.map(({ topic, partition, silence, is_slow, watermark, lag, ledger }) => [
    `${topic}:${partition}`,
    [
      is_slow ? badge("slow", "warning") : badge(silence, silence === "active" ? "good" : "quiet"),
      holder?.topic === topic && holder.partition === partition && badge("holds the watermark", "neutral"),
    ],
    watermark ? moment(watermark) : "–",
    ...[lag, ledger.read, ledger.dead, ledger.too_late].map(count),
  ]);
  return [
    isCut && h("p.about", {}, `These are the ${MAX_PARTITIONS_LISTED} with the most lag.`),
    table("The table of partitions", ["Partition", "State", "Watermark", "#Lag", "#Read", "#Dead", "#Too late"], rows),
  ];
}
