// One analyzer: its rolling figure, its course over what Redis keeps, and its ranking.

import { choose, chosen, linkWith } from "../address.js";
import { timeline } from "../charts/timeline.js";
import { csvButton, select, subjectSelect, textInput } from "../controls.js";
import { h } from "../dom.js";
import { brief, count, keyLabel, numberOf } from "../numbers.js";
import { empty, once, panel, ranking, tile } from "../parts.js";
import { polled } from "../polling.js";
import { period, span, zoneName } from "../times.js";

/** @import { Child } from "../dom.js" */
/** @import { Parameters } from "../api.js" */
/** @import { Loaded } from "../polling.js" */
/** @import { Analyzer, Answer, Deployment, Page } from "../types.js" */

const MAX_STEPS = 120;
const KEYS_RANKED = 10;
const QUANTILES = ["0.5", "0.9", "0.95", "0.99", "1"];

/** @type {(deployment: Deployment, analyzer: Analyzer) => Child} */
export function analyzerView(deployment, analyzer) {
  const { name, kind, of, window_ms } = analyzer;
  const q = kind === "quantile" ? (QUANTILES.find((q) => q === chosen("q")) ?? "0.5") : null;
  const key = analyzer.key ? chosen("key") : null;
  /** @type {Loaded<Answer>} */
  const latest = polled(["latest", name, key, q], { seconds: 3 }, (get) =>
    get(`analyzer/${name}`, { key, q, at: "latest" }),
  );
  const measure = {
    counter: "Total",
    pv: "Views",
    uv: `Distinct ${of}`,
    topk: `Top ${of}`,
    quantile: `Quantile ${q} of ${of}`,
  }[kind];
  const about = `The ${span(window_ms)} up to the newest event${analyzer.key ? `, for ${key ?? "all keys together"}` : ""}.`;
  const top = Array.isArray(latest.data?.value) ? latest.data.value : undefined;
  const item = top && (chosen("item") ?? top[0]?.item);
  const figure = (/** @type {Answer} */ { from, to, value, keys }) => {
    if (!top) {
      const counted = analyzer.key && keys !== undefined && tile("Keys", count(keys), `values of ${analyzer.key}`);
      return h("dl.tiles", {}, tile(name, brief(value), period(from, to)), counted);
    }
    const rows = top.map(({ item: own, score }) => ({
      label: keyLabel(own),
      size: numberOf(score) ?? 0,
      text: brief(score),
      href: linkWith({ item: own }),
      color: own === item ? "color-0" : undefined,
    }));
    return [rows.length > 0 ? ranking(rows) : empty("No items"), h("p.about", {}, period(from, to))];
  };
  const hasCourse = latest.data && (!top || item !== undefined);
  return [
    h(
      "div.controls",
      {},
      subjectSelect("Analyzer", name, deployment.analyzers),
      analyzer.key && textInput("Key", "key", "all keys", { item: null }),
      q &&
        select(
          "Quantile",
          q,
          QUANTILES.map((q) => [q]),
          (q) => choose({ q }),
        ),
    ),
    h(
      "div.columns",
      {},
      h(
        "div.stack",
        {},
        !top && panel({ title: measure, about }, once(latest, figure)),
        hasCourse && coursePanel(analyzer, { key, q, item, to: latest.data?.to }),
      ),
      h(
        "div.stack",
        {},
        top && panel({ title: measure, about }, once(latest, figure)),
        kind !== "topk" && analyzer.key && keysPanel(analyzer, q, key),
      ),
    ),
  ];
}

/** @type {(analyzer: Analyzer, question: Parameters) => Child} */
function coursePanel({ name, bucket_ms, keep_ms }, { to, ...question }) {
  const step = bucket_ms * Math.ceil(keep_ms / bucket_ms / MAX_STEPS);
  const query = { ...question, to, step: span(step) };
  /** @type {Loaded<Page<Answer>>} */
  const steps = polled(["steps", name, question], { seconds: 5 }, (get) => get(`analyzer/${name}`, query));
  const label = String(question.item ?? question.key ?? name);
  const chart = (/** @type {Page<Answer>} */ { items }) => {
    const points = items.flatMap(({ from, to, value: answer }, place) => {
      const shown = Array.isArray(answer) ? (answer[0]?.score ?? 0) : answer;
      const [value, kind] = [numberOf(shown), place === items.length - 1 ? "early" : undefined];
      return value === null ? [] : [{ time: Date.parse(from), end: Date.parse(to), value, shown, kind }];
    });
    const [first, last] = [points[0], points.at(-1)];
    if (!first || !last) return empty("Nothing is kept for this yet");
    const lines = [{ label, color: "color-0", points }];
    return timeline({ label: `${name} over time`, from: first.time, to: last.time + step, lines, maxGap: step });
  };
  const about = `${label}, for each ${span(step)} that Redis keeps, in ${zoneName()}. The last step may still be filling.`;
  return panel(
    { title: "Over time", about, actions: csvButton(name, `analyzer/${name}`, [query]) },
    once(steps, chart),
  );
}

/** @type {(analyzer: Analyzer, q: string | null, chosenKey: string | null) => Child} */
function keysPanel({ name, window_ms }, q, chosenKey) {
  /** @type {Loaded<Page<Answer>>} */
  const ranked = polled(["keys", name, q], { seconds: 5 }, (get) =>
    get(`analyzer/${name}`, { q, at: "latest", by_key: true, top: KEYS_RANKED }),
  );
  const row = (/** @type {Answer} */ { key, value }) => ({
    label: keyLabel(key),
    size: numberOf(value) ?? 0,
    text: brief(value),
    href: linkWith({ key: key === chosenKey ? null : key }),
    color: chosenKey === null || key === chosenKey ? "color-0" : undefined,
  });
  const first = ranked.data?.items[0];
  return panel(
    { title: "Top keys", about: first ? `${period(first.from, first.to)}.` : `Over ${span(window_ms)}.` },
    once(ranked, ({ items }) => (items.length > 0 ? ranking(items.map(row)) : empty("No keys"))),
  );
}
