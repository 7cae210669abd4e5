// Starts the page, and draws the view that the address names.

import { chosen } from "./address.js";
import { Refusal } from "./api.js";
import { h, patch } from "./dom.js";
import { listen } from "./events.js";
import { live, take } from "./live.js";
import { sentence } from "./numbers.js";
import { empty, loading, notice, once } from "./parts.js";
import { dropUnused, polled } from "./polling.js";
import { drawWith, redraw } from "./redraw.js";
import { floor, moment, SECOND } from "./times.js";
import { alertsView } from "./views/alerts.js";
import { analyzerView } from "./views/analyzers.js";
import { tokenForm, topBar } from "./views/frame.js";
import { latenessView } from "./views/lateness.js";
import { overview } from "./views/overview.js";
import { seriesView } from "./views/series.js";
import { windowView } from "./views/windows.js";

/** @import { Child } from "./dom.js" */
/** @import { Deployment, Status } from "./types.js" */
/** @typedef {{ id: string, title: string, show: (deployment: Deployment, status: Status) => Child }} View */

/** @type {View} */
const OVERVIEW = { id: "overview", title: "Overview", show: overview };
/** @type {View[]} */
const VIEWS = [
  OVERVIEW,
  { id: "windows", title: "Windows", show: (all) => named("window", all.windows, (one) => windowView(all, one)) },
  {
    id: "lateness",
    title: "Lateness",
    show: (all, status) => named("stream", all.streams, (one) => latenessView(all, one, status)),
  },
  {
    id: "analyzers",
    title: "Analyzers",
    show: (all) => named("analyzer", all.analyzers, (one) => analyzerView(all, one)),
  },
  { id: "series", title: "Series", show: (all) => named("series", all.series, (one) => seriesView(all, one)) },
  { id: "alerts", title: "Alerts", show: (all) => named("alert", all.alerts, () => alertsView(all)) },
];

let needsToken = false;
let isListening = false;

/**
 * Shows the one that the address names, or else the first.
 * @template {{ name: string }} Subject
 * @param {string} kind
 * @param {Subject[]} all
 * @param {(subject: Subject) => Child} show
 */
function named(kind, all, show) {
  const name = chosen("name");
  const subject = name === null ? all[0] : all.find((one) => one.name === name);
  if (subject) return show(subject);
  const title = `This deployment has no ${kind}${name === null ? "" : ` named ${name}`}`;
  return h("div.panel", {}, empty(title, `Add one with a [${kind}.NAME] table in the configuration.`));
}

/** @param {import("./polling.js").Get} get @returns {Promise<Deployment>} */
async function loadDeployment(get) {
  const deployment = await get("deployment").catch((error) => {
    needsToken ||= error instanceof Refusal && error.status === 401;
    throw error;
  });
  // A tab hears what another reads only once it has been let in itself.
  if (!isListening) listen((message) => (message.event === "refused" ? askForToken() : take(message)));
  isListening = true;
  return deployment;
}

function askForToken() {
  needsToken = true;
  redraw();
}

/** @type {(view: View, deployment: Deployment) => Child} */
function content(view, deployment) {
  const { status, outage, at } = live;
  if (!status) return outage ? notice("bad", sentence(outage)) : loading();
  // The overview says so in its first sentence.
  const staleness =
    outage && view !== OVERVIEW && `${sentence(outage)} The last status is from ${moment(floor(at, SECOND))}.`;
  return [staleness && notice("bad", staleness), view.show(deployment, status)];
}

drawWith(() => {
  const view = VIEWS.find(({ id }) => id === chosen("view")) ?? OVERVIEW;
  const { data, error } = needsToken ? {} : polled(["deployment"], { seconds: 30 }, loadDeployment);
  const shown = needsToken ? tokenForm() : once(data ? { data } : { error }, (all) => content(view, all));
  document.title = [data && view.title, data?.name, "Tidemark"].filter(Boolean).join(" · ");
  patch(document.body, [topBar(data?.name, VIEWS, view.id), h("main", { key: view.id }, shown)]);
  dropUnused();
});
addEventListener("hashchange", redraw);
addEventListener("resize", redraw);
// Each drawing also renews the queries that are due.
setInterval(redraw, 1000);
