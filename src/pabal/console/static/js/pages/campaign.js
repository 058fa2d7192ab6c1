// One campaign: its dry run before it starts, and its progress afterwards.

import { call, get, may, path, withQuery } from "../api.js";
import { conditionLines } from "../conditions.js";
import { h } from "../dom.js";
import { capital, count, dateAndTime, duration, joined, percent, sum, words } from "../format.js";
import { t } from "../ko/campaign.js";
import { CAMPAIGN_TONES, CHANNELS, kindName, LANES, STATUS_TONES } from "../names.js";
import { ask, askingButton, button, toast } from "../ui/actions.js";
import { field } from "../ui/form.js";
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
  timeBy,
} from "../ui/parts.js";

const UNDER_WAY = ["scheduled", "sending", "paused"];
const WAITING = ["accepted", "scheduled", "retrying"];

export function campaign({ id, session }) {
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
        found.name ?? t("Campaign"),
        badge(CAMPAIGN_TONES[found.state], found.state),
        found.started_at ? controls(found, act, session) : decision(found, act, remove),
        found.report && found.state !== "checking" && download(t("Export"), `${address}/export`),
      ),
      found.problem && notice(CAMPAIGN_TONES[found.state], found.problem),
      found.started_at && progress(found),
      found.report?.forecast && !found.started_at && forecast(found.report),
      found.report && dryRun(found),
      h(
        "div.split",
        h("div.stack", found.report?.samples.length > 0 && samples(found.report), text(found.text)),
        details(found),
      ),
    ],
    seconds: 1,
  });
  return region;
}

/** Starts it, asking once more if the same went out within a day. */
const startOnce = (act, query) => async () => {
  try {
    await act("start", query)();
  } catch (error) {
    if (error.code !== "already_sent") throw error;
    const question = {
      question: t("Send it again?"),
      detail: t("Another campaign has the same text and recipients within a day of this one."),
      verb: t("Send again"),
      danger: true,
    };
    if (await ask(question)) await act("start", { ...query, send_again: true })();
  }
};

async function testSend(id) {
  const users = field(t("User ids"), "users", {
    required: true,
    hint: t("Up to 20, with commas between them. Consent and quiet hours still apply."),
  });
  if (!(await ask({ question: t("Test send"), detail: users, verb: t("Send the test") }))) return;
  const typed = users.querySelector("input").value.split(",");
  const { ids } = await call("POST", path`v1/campaigns/${id}/test`, {
    users: typed.map((user) => user.trim()).filter(Boolean),
  });
  toast(t("{n|test message is|test messages are} on the way.", { n: ids.length }));
}

const typedTime = (local) => local.slice(0, 16).replace("T", " ");

function whenItGoes({ channel, lane, send_at, local_time }) {
  const how = { channel: CHANNELS[channel], lane: LANES[lane] };
  if (local_time)
    return t("By {channel} in the {lane} lane, at {time} by each user's clock.", {
      ...how,
      time: typedTime(local_time),
    });
  return send_at
    ? t("By {channel} in the {lane} lane, at {time}.", { ...how, time: dateAndTime(send_at) })
    : t("By {channel} in the {lane} lane, starting now.", how);
}

function decision(found, act, remove) {
  const { id, state, report } = found;
  const never = sum(Object.values(report?.forecast?.never ?? {}));
  const start = state === "ready" &&
    may("POST /v1/campaigns/{id}/start") &&
    report.recipients > 0 && {
      question: t("Send to {n|recipient|recipients}?", { n: report.recipients - never }),
      detail: [
        h("p", whenItGoes(found)),
        never > 0 && h("p", t("Another {n} will not get it.", { n: never })),
        report.bad > 0 &&
          notice("warn", t("{n|bad row|bad rows} will be skipped.", { n: report.bad })),
      ],
      verb: t("Start sending"),
    };
  const deletion = {
    question: t("Delete this campaign?"),
    detail: t("Nothing has been sent."),
    verb: t("Delete it"),
    danger: true,
  };
  return [
    start &&
      askingButton(
        report.bad ? t("Skip bad rows and start") : t("Start"),
        start,
        startOnce(act, { skip_bad_rows: report.bad > 0 }),
        "primary",
      ),
    state === "ready" &&
      may("POST /v1/campaigns/{id}/test") &&
      button(t("Test send"), () => testSend(id)),
    state === "invalid" &&
      may("POST /v1/campaigns") &&
      h(
        "a.button.primary",
        { href: "#/campaigns" },
        found.audience ? t("Change it") : t("Upload another file"),
      ),
    state !== "cancelled" &&
      may("DELETE /v1/campaigns/{id}") &&
      askingButton(t("Delete"), deletion, remove),
  ];
}

/** Lifts only the pauses on screen, and asks first if any is someone else's. */
function resumeButton(pauses, act, session) {
  const resume = act("resume", { pauses: pauses.map(({ id }) => id).join() });
  const others = pauses.filter(({ placed_by }) => placed_by !== session.name);
  const question = {
    question: t("Lift someone else's hold?"),
    detail: others.map(({ placed_at, placed_by, note }) =>
      h("p", timeBy(placed_at, placed_by), note && `: ${words(note)}`),
    ),
    verb: t("Lift it and resume"),
    danger: true,
  };
  if (others.length) return askingButton(t("Resume"), question, resume, "primary");
  return pauses.length > 0 && button(t("Resume"), resume, "primary");
}

function controls({ state, pauses, report, done }, act, session) {
  const cancel = {
    question: t("Cancel this campaign?"),
    detail: t("The {n|message|messages} not yet sent never will be. This cannot be undone.", {
      n: Math.max(report.recipients - done, 0),
    }),
    verb: t("Cancel the campaign"),
    danger: true,
  };
  return (
    UNDER_WAY.includes(state) &&
    may("POST /v1/campaigns/{id}/pause") && [
      state === "paused" ? resumeButton(pauses, act, session) : button(t("Pause"), act("pause")),
      askingButton(t("Cancel"), cancel, act("cancel")),
    ]
  );
}

function progress({ id, total: recipients, queued, done, counts, outcomes, opened }) {
  const statuses = Object.entries(STATUS_TONES).filter(([status]) => counts[status]);
  const ended = statuses.filter(([status]) => !WAITING.includes(status));
  return card(
    [
      t("Progress"),
      may("GET /v1/messages") &&
        h("a", { href: `#/messages?campaign=${id}` }, t("See its messages")),
    ],
    h(
      "p.reading",
      h("strong", percent(done / (recipients || 1))),
      " ",
      t("{done} of {recipients} done", { done, recipients }),
    ),
    bar(t("Progress"), recipients, ...ended.map(([status, tone]) => [counts[status], tone])),
    figures(
      [t("Queued so far"), queued],
      ...statuses.map(([status, tone]) => [capital(words(status)), counts[status], tone]),
      [t("Opened"), opened],
    ),
    table(
      [
        [t("Status"), ({ status }) => badge(STATUS_TONES[status] ?? "calm", status)],
        [t("Reason"), ({ reason }) => words(reason), "prose"],
        [t("Recipients"), (each) => count(each.count), "number"],
      ],
      outcomes,
    ),
  );
}

function forecast({ recipients, forecast: { as_of, now, later, never, cost, seconds } }) {
  const [inLater, inNever] = [later, never].map((counts) => sum(Object.values(counts)));
  const rowsOf = (when, counts) =>
    Object.entries(counts)
      .sort(([, one], [, other]) => other - one)
      .map(([reason, n]) => ({ when, reason, n }));
  const reasons = [...rowsOf(t("Later"), later), ...rowsOf(t("Never"), never)];
  return card(
    [
      t("Who will get it"),
      h("p.muted.small", t("If started at {time}", { time: dateAndTime(as_of) })),
    ],
    figures([t("Now"), now, "good"], [t("Later"), inLater, "warn"], [t("Never"), inNever, "bad"]),
    reasons.length > 0 &&
      table(
        [
          [t("When"), ({ when }) => when],
          [t("Reason"), ({ reason }) => words(reason), "prose"],
          [t("Recipients"), ({ n }) => `${count(n)} (${percent(n / recipients)})`, "number"],
        ],
        reasons,
      ),
    seconds > 0 && h("p", t("Sending takes about {time}.", { time: duration(seconds) })),
    cost > 0 && h("p", t("Those who get it will cost about {cost}.", { cost })),
  );
}

const dryRun = ({ report, audience }) =>
  card(
    [
      t("Dry run"),
      h(
        "p.muted.small",
        joined(
          !audience && report.source,
          ...Object.entries(report.columns).map(([kind, heading]) =>
            t("{kind} from “{heading}”", { kind: kindName(kind), heading }),
          ),
        ),
      ),
    ],
    figures(
      [audience ? t("Users") : t("Rows"), report.rows],
      [t("Recipients"), report.recipients],
      ...(audience ? [] : [[t("Listed twice"), report.merged]]),
      [t("Bad rows"), report.bad, "bad"],
    ),
    rowsWithReasons(t("What is wrong"), report.bad_rows),
    report.bad > report.bad_rows.length && h("p.muted", t("The export has all the bad rows.")),
    report.cost > 0 && h("p", t("It costs up to {cost}.", { cost: report.cost })),
    report.fallback_cost > 0 &&
      h("p", t("If every message falls back, that adds {cost}.", { cost: report.fallback_cost })),
    report.skipped_fallbacks > 0 &&
      h(
        "p.muted",
        t("A fallback channel will be skipped for {n} of the recipients.", {
          n: report.skipped_fallbacks,
        }),
      ),
    rowsWithReasons(t("Why it is skipped"), report.skipped_fallback_rows),
  );

const rowsWithReasons = (heading, rows) =>
  rows.length > 0 &&
  h(
    "div.limited",
    table(
      [
        [t("Row"), (each) => count(each.row), "number"],
        [heading, (each) => each.reason, "prose"],
      ],
      rows,
    ),
  );

const samples = (report) =>
  card(
    t("Sample"),
    report.samples.map(({ row, to, content }) =>
      h(
        "div",
        h("p.muted.small.one-line", t("Row {row}, to {to}", { row, to: Object.values(to).join() })),
        bubble(content),
      ),
    ),
  );

const text = (texts) =>
  card(
    t("Content"),
    (texts.title || texts.body || texts.html) && bubble(texts),
    (texts.link || texts.image) &&
      facts({ [t("Link")]: texts.link, [t("Image URL")]: texts.image }),
  );

const audienceOf = (audience) => joined(...conditionLines(audience)) || t("Everyone in the app");

const details = (found) =>
  card(
    t("Details"),
    facts({
      [t("Id")]: h("code", found.id),
      [t("Channel")]: CHANNELS[found.channel],
      [t("Lane")]: laneName(found.lane),
      [t("Audience")]: found.audience && audienceOf(found.audience),
      [t("Template")]: found.template,
      [t("Category")]: found.category,
      [t("Pace")]: found.rate && t("{rate} a second", { rate: found.rate }),
      [t("Created")]: timeBy(found.created_at, found.caller),
      [t("Started")]: time(found.started_at),
      [t("Scheduled for")]: time(found.send_at),
      [t("Local time")]: found.local_time && typedTime(found.local_time),
      [t("Expires")]: time(found.expires_at),
      [t("Ended")]: time(found.ended_at),
    }),
  );
