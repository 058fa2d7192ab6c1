import { get } from "../../api.js";
import { h } from "../../dom.js";
import { clock, dateAndTime } from "../../format.js";
import { icon } from "../../ui/icons.js";
import { live } from "../../ui/live.js";

export const alerts = (signal) => live(signal, { load: () => get("v1/alerts"), draw });

function draw({ items }) {
  const open = items.filter((alert) => !alert.closed_at);
  return h("section.alerts", { "aria-label": "Alerts" }, open.length ? open.map(raised) : calm(items[0]));
}

const raised = ({ severity, title, details, runbook, opened_at }) =>
  h(`div.alert.${severity === "critical" ? "bad" : "warn"}`,
    icon("alert"),
    h("div", h("h2", title), h("p.small", details.join(" "))),
    h("p.row",
      h("span.muted", `${severity}, since ${clock(opened_at)}`),
      /^https?:/.test(runbook) && h("a.button", { href: runbook, target: "_blank" }, "Runbook")));

const calm = (last) =>
  h("div.alert.good",
    icon("check"),
    h("h2", "No open alerts"),
    last && h("p.muted.small", `Closed ${dateAndTime(last.closed_at)}: ${last.title}`));
