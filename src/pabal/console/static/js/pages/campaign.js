// One campaign: its dry run before it starts, and its progress afterwards.

import { call, get, path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { capital, count, counted, dateAndTime, joined, percent } from "../format.js";
import { CAMPAIGN_TONES, CHANNELS, LANES, STATUS_TONES } from "../names.js";
import { askingButton, button } from "../ui/actions.js";
import { live } from "../ui/live.js";
import {
  badge,
  bar,
  bubble,
  card,
  download,
  facts,
  figures,
  laneName,
  notice,
  pageHead,
  table,
  time,
} from "../ui/parts.js";

const UNDER_WAY = ["scheduled", "sending", "paused"];
const WAITING = ["accepted", "scheduled", "retrying"];

export function campaign({ id }) {
  const address = path`v1/campaigns/${id}`;

  const act = (verb, query) => async () => {
    await call("POST", withQuery(`${address}/${verb}`, query));
    await region.refresh();
  };

  async function remove() {
    await call("DELETE", address);
    location.hash = "#/campaigns";
  }

  const region = live({
    load: () => get(address),
    draw: (found) => [
      pageHead(
        found.name ?? "Campaign",
        badge(CAMPAIGN_TONES[found.state], found.state),
        found.started_at ? controls(found, act) : decision(found, act, remove),
        found.report && found.state !== "checking" && download("Export", `${address}/export`),
      ),
      found.problem && notice(CAMPAIGN_TONES[found.state], found.problem),
      found.started_at && progress(found),
      found.report && dryRun(found.report),
      h("div.split", found.report?.samples.length > 0 && samples(found.report), details(found)),
    ],
    seconds: 1,
  });
  return region;
}

function decision({ state, report, channel, lane, send_at }, act, remove) {
  const start = state === "ready" &&
    report.recipients > 0 && {
      question: `Send to ${counted(report.recipients, "recipient")}?`,
      detail: [
        h(
          "p",
          `By ${CHANNELS[channel]} in the ${LANES[lane]} lane, ${send_at ? `at ${dateAndTime(send_at)}` : "starting now"}.`,
        ),
        report.bad > 0 && notice("warn", `${counted(report.bad, "bad row")} will be skipped.`),
      ],
      verb: "Start sending",
    };
  const deletion = {
    question: "Delete this campaign?",
    detail: "Nothing has been sent.",
    verb: "Delete it",
    danger: true,
  };
  return [
    start &&
      askingButton(
        report.bad ? "Skip bad rows and start" : "Start",
        start,
        act("start", { skip_bad_rows: report.bad > 0 }),
        "primary",
      ),
    state === "invalid" && h("a.button.primary", { href: "#/campaigns" }, "Upload another file"),
    state !== "cancelled" && askingButton("Delete", deletion, remove),
  ];
}

function controls({ state }, act) {
  const cancel = {
    question: "Cancel this campaign?",
    detail: "Whatever has not been sent never will be. This cannot be undone.",
    verb: "Cancel the campaign",
    danger: true,
  };
  return (
    UNDER_WAY.includes(state) && [
      state === "paused"
        ? button("Resume", act("resume"), "primary")
        : button("Pause", act("pause")),
      askingButton("Cancel", cancel, act("cancel")),
    ]
  );
}

function progress({ id, report: { recipients }, queued, done, counts }) {
  const statuses = Object.entries(STATUS_TONES).filter(([status]) => counts[status]);
  const ended = statuses.filter(([status]) => !WAITING.includes(status));
  return card(
    ["Progress", h("a", { href: `#/messages?campaign=${id}` }, "See its messages")],
    h(
      "p.reading",
      h("strong", percent(done / (recipients || 1))),
      ` ${count(done)} of ${count(recipients)} done`,
    ),
    bar("Progress", recipients, ...ended.map(([status, tone]) => [counts[status], tone])),
    figures(
      ["Queued so far", queued],
      ...statuses.map(([status, tone]) => [capital(status), counts[status], tone]),
    ),
  );
}

const dryRun = (report) =>
  card(
    [
      "Dry run",
      h(
        "p.muted.small",
        joined(
          report.source,
          ...Object.entries(report.columns).map(([kind, heading]) => `${kind} from “${heading}”`),
        ),
      ),
    ],
    figures(
      ["Rows", report.rows],
      ["Recipients", report.recipients],
      ["Listed twice", report.merged],
      ["Bad rows", report.bad, "bad"],
    ),
    rowsWithReasons("What is wrong", report.bad_rows),
    report.bad > report.bad_rows.length && h("p.muted", "The export has all the bad rows."),
    report.cost > 0 && h("p", `It costs up to ${report.cost.toLocaleString("en")}.`),
    report.fallback_cost > 0 &&
      h("p", `If every message falls back, that adds ${report.fallback_cost.toLocaleString("en")}.`),
    report.skipped_fallbacks > 0 &&
      h(
        "p.muted",
        `A fallback channel will be skipped for ${count(report.skipped_fallbacks)} of the recipients.`,
      ),
    rowsWithReasons("Why it is skipped", report.skipped_fallback_rows),
  );

const rowsWithReasons = (heading, rows) =>
  rows.length > 0 &&
  h(
    "div.limited",
    table(
      [
        ["Row", (each) => count(each.row), "number"],
        [heading, (each) => each.reason, "prose"],
      ],
      rows,
    ),
  );

const samples = (report) =>
  card(
    "Sample",
    report.samples.map(({ row, to, content }) =>
      h("div", h("p.muted.small.one-line", `Row ${row}, to ${Object.values(to)}`), bubble(content)),
    ),
  );

const details = (found) =>
  card(
    "Details",
    facts({
      Id: h("code", found.id),
      Channel: CHANNELS[found.channel],
      Lane: laneName(found.lane),
      Template: found.template,
      Pace: found.rate && `${count(found.rate)} a second`,
      Created: [time(found.created_at), " by ", found.caller],
      Started: time(found.started_at),
      "Scheduled for": time(found.send_at),
      Expires: time(found.expires_at),
      Ended: time(found.ended_at),
    }),
  );
