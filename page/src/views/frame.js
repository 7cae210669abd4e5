// What surrounds every view: the bar at the top, and the form that asks for the token.

import { linkTo, linkWith } from "../address.js";
import { hasToken, keepToken } from "../api.js";
import { h } from "../dom.js";
import { live } from "../live.js";
import { notice } from "../parts.js";
import { isLocal } from "../times.js";

/** @import { Child } from "../dom.js" */

/** @type {(name: string | undefined, views: { id: string, title: string }[], current: string) => Child} */
export function topBar(name, views, current) {
  const [state, tone] = live.outage ? ["Not live", "bad"] : live.status ? ["Live", "good"] : ["Connecting", "quiet"];
  const tabs = views.map(({ id, title }) =>
    h("a", { href: linkTo(id), "aria-current": id === current && "page" }, title),
  );
  /** @type {(text: string, tz: string | null) => Child} */
  const zone = (text, tz) =>
    h("a", { href: linkWith({ tz }), "aria-current": isLocal() === Boolean(tz) && "true" }, text);
  return h(
    "header.top",
    {},
    h("h1", {}, h("img", { src: "page/icon.svg", alt: "" }), "Tidemark", name && h("span.name", {}, name)),
    name && [
      h("nav", { "aria-label": "Views" }, tabs),
      h("span.swatch.connection", { class: tone, role: "status" }, state),
      h("div.switch", { role: "group", "aria-label": "Time zone" }, zone("UTC", null), zone("Local", "local")),
    ],
  );
}

export function tokenForm() {
  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(event.target.querySelector("input")?.value.trim() ?? "");
    location.reload();
  };
  // The input has no name, so no way of submitting the form can put the token in an address.
  const input = h("input", { type: "password", required: true, autofocus: true, autocomplete: "current-password" });
  return h(
    "form.panel.login",
    { onsubmit },
    h("h2", {}, "This worker needs its token"),
    h("p.about", {}, "It is the token in the [http] table of the configuration. This tab keeps it until it is closed."),
    hasToken() && notice("bad", "The worker refused that token."),
    h("label.control", {}, h("span", {}, "Token"), input),
    h("button.primary", {}, "Open"),
  );
}
