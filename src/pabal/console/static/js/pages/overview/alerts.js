import { get } from "../../api.js";
import { h } from "../../dom.js";
import { capital, clock, dateAndTime } from "../../format.js";
import { icon } from "../../ui/icons.js";
import { live } from "../../ui/live.js";
import { scope } from "../holds.js";

export const alerts = () => live({ load, draw });

// Holds explain a quiet lane, but must never keep the alerts from showing.
const load = () => Promise.all([get("v1/alerts"), get("v1/holds").catch(() => ({ items: [] }))]);

function draw([{ items }, holds]) {
  const open = items.filter((alert) => !alert.closed_at);
  return h(
    "section.alerts",
    { "aria-label": "Alerts" },
    open.length ? open.map(raised) : calm(items[0]),
    holds.items.filter((hold) => !hold.ended_at).map(holding),
  );
}

const raised = ({ severity, title, details, runbook, opened_at }) =>
  h(
    `div.alert.${severity === "critical" ? "bad" : "warn"}`,
    icon("alert"),
    h("div", h("h2", title), h("p.small", details.join(" "))),
    h(
      "p.aside",
      h("span", `${capital(severity)} since ${clock(opened_at)}`),
      /^https?:/.test(runbook)
        ? h("a", { href: runbook, target: "_blank" }, "Open the runbook")
        : h("code", runbook),
    ),
  );

const holding = (hold) =>
  h(
    "div.alert.warn",
    icon("holds"),
    h("strong", `Holding messages with ${scope(hold)}`),
    h("p.aside", h("a", { href: "#/holds" }, "See the holds")),
  );

const calm = (last) =>
  h(
    "div.alert.good",
    icon("check"),
    h("h2", "No open alerts"),
    last && h("p.muted.small", `Closed ${dateAndTime(last.closed_at)}: ${last.title}`),
  );
