// The timeline of one message, refreshed until its status is final.

import { call, get, may, path } from "../api.js";
import { h } from "../dom.js";
import { capital, clock, dateAndTime, duration, joined, words } from "../format.js";
import { t } from "../ko/timeline.js";
import { CARRIERS, CHANNELS, STATUS_TONES } from "../names.js";
import { askingButton, toast } from "../ui/actions.js";
import { live } from "../ui/live.js";
import { card, statusBadge } from "../ui/parts.js";
import { scope } from "./holds.js";

const OUTCOME_TONES = {
  sent: "good",
  retry: "warn",
  throttle: "warn",
  elsewhere: "warn",
  unknown: "warn",
  permanent: "bad",
  dead: "bad",
  opt_out: "bad",
  account: "bad",
};

const answerOf = (vendor, outcome) =>
  ({
    sent: t("{vendor} accepted it", { vendor }),
    retry: t("{vendor} failed for now", { vendor }),
    throttle: t("{vendor} asked to slow down", { vendor }),
    elsewhere: t("{vendor} cannot carry it", { vendor }),
    unknown: t("{vendor} gave no answer", { vendor }),
    permanent: t("{vendor} rejected it", { vendor }),
    dead: t("{vendor} says that the address is gone", { vendor }),
    opt_out: t("{vendor} says that the recipient opted out", { vendor }),
    account: t("{vendor} refused the account", { vendor }),
  })[outcome] ?? `${vendor} ${outcome}`;

/** `frame` gets the message and its timeline's card, and gives what to show. */
export function liveTimeline(id, frame) {
  const region = live({
    load: () => get(path`v1/messages/${id}`),
    draw: (message) => frame(message, timeline(message, region.refresh)),
    until: (message) => message.final,
    seconds: 1,
  });
  return region;
}

function timeline(message, refresh) {
  const accepted = step(
    "busy",
    t("Accepted"),
    t("from {caller}", { caller: message.caller }),
    clock(message.accepted_at),
  );
  return card(
    [t("Timeline"), fate(message)],
    h(
      "ol.steps",
      accepted,
      message.skipped_fallbacks.map(skipped),
      message.holds?.map(holdStep),
      withoutDelivery(message),
      message.deliveries.map((delivery) => stepsOf(delivery, message)),
      message.overdue_receipts?.map(overdueStep),
      message.cancellation && cancellationStep(message.cancellation),
    ),
    !message.final &&
      h("div.row.spread", h("p.muted", t("More may happen.")), cancel(message, refresh)),
  );
}

export const fate = ({ status, reason, cancellation }) =>
  cancellation?.state === "pending"
    ? h("span.badge.warn", t("cancelling"))
    : h(
        "span",
        statusBadge(status),
        reason && reason !== status && h("span.muted.small", ` ${words(reason)}`),
      );

function holdStep(hold) {
  const { id, note, placed_at, placed_by, state, ended_at, ended_by } = hold;
  const ending = { time: ended_at && dateAndTime(ended_at), name: ended_by };
  const detail = joined(
    scope(hold),
    note,
    state === "released" && t("released {time} by {name}", ending),
    state === "discarded" && t("discarded {time} by {name}", ending),
  );
  const audit = may("GET /v1/audit") && [
    " · ",
    h("a", { href: `#/audit?about=${id}` }, t("Audit log")),
  ];
  return step("warn", t("Hold by {name}", { name: placed_by }), [detail, audit], clock(placed_at));
}

const overdueStep = ({ provider: vendor, since }) =>
  step(
    "warn",
    t("The receipt from {vendor} is overdue", { vendor }),
    t("The message may not have arrived."),
    clock(since),
  );

const CANCELLATIONS = {
  pending: ["warn", t("Not certain yet: a sender may already be sending it.")],
  stopped: ["calm", t("It was not sent.")],
  too_late: ["bad", t("Too late: it was already on its way.")],
};

function cancellationStep({ state, at, by }) {
  const [tone, result] = CANCELLATIONS[state];
  const title = by ? t("{name} asked to cancel it", { name: by }) : t("Cancellation asked for");
  return step(tone, title, result, clock(at));
}

const skipped = ({ channel, field, detail }) =>
  step(
    "warn",
    t("Fallback to {channel} skipped", { channel: CHANNELS[channel] }),
    `${field}: ${detail}`,
  );

/** What happened on the message's own channel, if it never led to an address. */
function withoutDelivery({ channel, deliveries, status, reason }) {
  if (deliveries.some((delivery) => delivery.channel === channel)) return null;
  if (deliveries.length)
    return step("calm", t("Nothing went by {channel}", { channel: CHANNELS[channel] }));
  return status !== "accepted" && step(STATUS_TONES[status], capital(words(status)), words(reason));
}

function stepsOf(delivery, message) {
  const { attempts, receipt, status } = delivery;
  const after = (at) =>
    `+${duration(Math.max(0, new Date(at) - new Date(message.accepted_at)) / 1000)}`;
  const explained = (provider, code) => {
    const known = message.code_meanings?.find(
      (each) =>
        each.provider === provider && each.channel === delivery.channel && each.code === code,
    );
    return known ? `${code} (${words(known.meaning)})` : code;
  };
  const channel = CHANNELS[delivery.channel];
  const way =
    delivery.channel === message.channel
      ? t("By {channel}", { channel })
      : t("Fallback to {channel}", { channel });
  const ending = [STATUS_TONES[status], capital(words(status))];
  const reported =
    receipt &&
    joined(
      t("receipt from {vendor}", { vendor: delivery.provider }),
      explained(delivery.provider, receipt.code),
      CARRIERS[receipt.carrier],
    );
  return [
    step("calm", way, delivery.address),
    attempts.map(({ at, provider, outcome, code, vendor_id, duration_ms }) => {
      const tone = OUTCOME_TONES[outcome] ?? "calm";
      const took = duration_ms != null && t("in {time}", { time: duration(duration_ms / 1000) });
      return step(
        tone,
        answerOf(provider, outcome),
        joined(explained(provider, code), took, vendor_id),
        after(at),
      );
    }),
    status !== "sent" &&
      step(
        ...ending,
        joined(delivery.reason !== status && words(delivery.reason), reported),
        receipt && after(receipt.at),
      ),
  ];
}

const step = (tone, title, detail, when) =>
  h(
    `li.${tone}`,
    h("p.row.spread", h("strong", title), h("span.muted.small", when)),
    h("p.muted.small", detail),
  );

function cancel(message, refresh) {
  const question = {
    question: t("Cancel this message?"),
    detail: t("A call to a vendor that has already begun is not taken back."),
    verb: t("Cancel the message"),
    danger: true,
  };
  return (
    message.status !== "sent" &&
    !message.cancellation &&
    may("POST /v1/messages/{id}/cancel") &&
    askingButton(t("Cancel message"), question, async () => {
      const answer = await call("POST", path`v1/messages/${message.id}/cancel`).finally(refresh);
      const [tone, result] = CANCELLATIONS[answer.cancellation?.state ?? "stopped"];
      toast(result, tone);
    })
  );
}
