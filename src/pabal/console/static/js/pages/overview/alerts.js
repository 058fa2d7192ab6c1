import { get } from "../../api.js";
import { h } from "../../dom.js";
import { capital, clock, dateAndTime, words } from "../../format.js";
import { language } from "../../i18n.js";
import { koreanTitle } from "../../ko/alert-titles.js";
import { t } from "../../ko/overview.js";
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
    { "aria-label": t("Alerts") },
    open.length ? open.map(raised) : calm(items[0]),
    holds.items.filter((hold) => !hold.ended_at).map(holding),
  );
}

const titleOf = (alert) => (language === "ko" && koreanTitle(alert)) || alert.title;

const raised = ({ severity, details, runbook, opened_at, ...alert }) =>
  h(
    `div.alert.${severity === "critical" ? "bad" : "warn"}`,
    icon("alert"),
    h("div", h("h2", titleOf(alert)), h("p.small", details.join(" "))),
    h(
      "p.aside",
      h(
        "span",
        t("{severity} since {time}", {
          severity: capital(words(severity)),
          time: clock(opened_at),
        }),
      ),
      /^https?:/.test(runbook)
        ? h("a", { href: runbook, target: "_blank" }, t("Open the runbook"))
        : h("code", runbook),
    ),
  );

const holding = (hold) =>
  h(
    "div.alert.warn",
    icon("holds"),
    h("strong", t("Holding messages with {scope}", { scope: scope(hold) })),
    h("p.aside", h("a", { href: "#/holds" }, t("See the holds"))),
  );

const calm = (last) =>
  h(
    "div.alert.good",
    icon("check"),
    h("h2", t("No open alerts")),
    last &&
      h(
        "p.muted.small",
        t("Closed {time}: {title}", { time: dateAndTime(last.closed_at), title: titleOf(last) }),
      ),
  );
