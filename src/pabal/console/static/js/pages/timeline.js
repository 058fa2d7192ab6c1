// The timeline of one message, refreshed until its status is final.

import { call, get, path } from "../api.js";
import { h } from "../dom.js";
import { capital, clock, duration, joined, words } from "../format.js";
import { CARRIERS, CHANNELS, STATUS_TONES } from "../names.js";
import { askingButton, toast } from "../ui/actions.js";
import { live } from "../ui/live.js";
import { card, statusBadge } from "../ui/parts.js";

const OUTCOMES = {
  sent: ["good", "took it"],
  retry: ["warn", "failed for now"],
  throttle: ["warn", "asked to slow down"],
  elsewhere: ["warn", "cannot carry it"],
  unknown: ["warn", "gave no answer"],
  permanent: ["bad", "rejected it"],
  dead: ["bad", "says that the address is gone"],
  opt_out: ["bad", "says that the recipient opted out"],
  account: ["bad", "refused the account"],
};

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
  const accepted = step("busy", "Accepted", `from ${message.caller}`, clock(message.accepted_at));
  return card(
    ["Timeline", fate(message)],
    h(
      "ol.steps",
      accepted,
      message.skipped_fallbacks.map(skipped),
      withoutDelivery(message),
      message.deliveries.map((delivery) => stepsOf(delivery, message)),
    ),
    !message.final &&
      h("div.row.spread", h("p.muted", "More may happen."), cancel(message, refresh)),
  );
}

export const fate = ({ status, reason }) =>
  h("span", statusBadge(status), reason && h("span.muted.small", ` ${words(reason)}`));

const skipped = ({ channel, field, detail }) =>
  step("warn", `Fallback to ${CHANNELS[channel]} skipped`, `${field}: ${detail}`);

/** What happened on the message's own channel, if it never led to an address. */
function withoutDelivery({ channel, deliveries, status, reason }) {
  if (deliveries.some((delivery) => delivery.channel === channel)) return null;
  if (deliveries.length) return step("calm", `Nothing went by ${CHANNELS[channel]}`);
  return status !== "accepted" && step(STATUS_TONES[status], capital(status), words(reason));
}

function stepsOf(delivery, message) {
  const { attempts, receipt, status } = delivery;
  const after = (at) =>
    `+${duration(Math.max(0, new Date(at) - new Date(message.accepted_at)) / 1000)}`;
  const way = delivery.channel === message.channel ? "By" : "Fallback to";
  const ending = [STATUS_TONES[status], capital(status)];
  const reported =
    receipt && joined(`receipt from ${delivery.provider}`, receipt.code, CARRIERS[receipt.carrier]);
  return [
    step("calm", `${way} ${CHANNELS[delivery.channel]}`, delivery.address),
    attempts.map(({ at, provider, outcome, code, vendor_id, duration_ms }) => {
      const [tone, answer] = OUTCOMES[outcome] ?? ["calm", outcome];
      const took = duration_ms != null && `in ${duration(duration_ms / 1000)}`;
      return step(tone, `${provider} ${answer}`, joined(code, took, vendor_id), after(at));
    }),
    status !== "sent" &&
      step(...ending, joined(words(delivery.reason), reported), receipt && after(receipt.at)),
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
    question: "Cancel this message?",
    detail: "A call to a vendor that has already begun is not taken back.",
    verb: "Cancel the message",
    danger: true,
  };
  return (
    message.status !== "sent" &&
    askingButton("Cancel message", question, async () => {
      await call("POST", path`v1/messages/${message.id}/cancel`);
      toast("Senders will know within two seconds.");
      await refresh();
    })
  );
}
