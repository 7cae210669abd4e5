// What is raised now, and the newest records of the alerts topic.

import { linkTo } from "../address.js";
import { h } from "../dom.js";
import { brief, count, keyLabel, keyParameter } from "../numbers.js";
import { badge, empty, notice, once, panel, table } from "../parts.js";
import { polled } from "../polling.js";
import { period } from "../times.js";

/** @import { AlertRecord, Alerts, Deployment } from "../types.js" */

/** @type {(deployment: Deployment) => import("../polling.js").Loaded<Alerts>} */
export const alertsOf = ({ alerts }) =>
  alerts.length > 0
    ? polled(["alerts"], { seconds: 5 }, (get) => get("alerts"))
    : { data: { standing_count: 0, standing: [], recent: [] } };

/** @param {AlertRecord} record */
const cells = ({ kind, alert, window, key, start, end, values }) => [
  badge(kind, kind === "raised" ? "bad" : "quiet"),
  h("strong", {}, alert),
  h("a.name", { href: linkTo("windows", { name: window, key: keyParameter(key) }) }, keyLabel(key)),
  period(start, end),
  Object.entries(values).map(([name, value]) => h("span.pair", {}, h("span.about", {}, `${name} `), brief(value))),
];

/** @type {(label: string, records: AlertRecord[]) => import("../dom.js").Child} */
const list = (label, records) => table(label, ["Change", "Alert", "Key", "Window", "Values"], records.map(cells));

/** @param {Deployment} deployment */
export function alertsView(deployment) {
  const alerts = alertsOf(deployment);
  const rules = deployment.alerts.map(({ name, window, when }) => [
    h("strong", {}, name),
    h("a", { href: linkTo("windows", { name: window }) }, window),
    h("code", {}, when),
  ]);
  return [
    panel(
      { title: "Raised now", about: "An alert stands until a later window clears it, or a correction takes it back." },
      once(alerts, ({ standing, standing_count }) => [
        standing_count > standing.length &&
          notice("warning", `${count(standing_count)} are raised, and these are the first ${standing.length}.`),
        standing.length > 0 ? list("The alerts that stand", standing) : empty("Nothing is raised"),
      ]),
    ),
    panel({ title: "Conditions" }, table("The conditions", ["Alert", "Window", "Raised when"], rules)),
    panel(
      { title: "History", about: "The newest records of the alerts topic." },
      once(alerts, ({ recent }) =>
        recent.length > 0 ? list("The newest alerts", recent) : empty("The topic has no alerts"),
      ),
    ),
  ];
}
