import { h } from "../dom.js";
import { CHANNELS } from "../names.js";
import { bubble, card, facts, laneName, pageHead, time } from "../ui/parts.js";
import { liveTimeline } from "./timeline.js";

export const message = ({ id }) => [
  pageHead("Message", h("code.text", id)),
  liveTimeline(id, (found, timeline) =>
    h("div.split", timeline, h("div.stack", details(found), content(found))),
  ),
];

function details(found) {
  const [[kind, address]] = Object.entries(found.to);
  return card(
    "Details",
    facts({
      To: `${kind} ${address}`,
      Channel: CHANNELS[found.channel],
      Lane: laneName(found.lane),
      Caller: found.caller,
      App: found.app,
      Reference: found.reference,
      Template: found.template,
      Category: found.category,
      Campaign: found.campaign && h("a", { href: `#/campaigns/${found.campaign}` }, found.campaign),
      Accepted: time(found.accepted_at),
      "Scheduled for": time(found.send_at),
      Expires: time(found.expires_at),
    }),
  );
}

const content = ({ content: kept }) =>
  card(
    "Content",
    kept
      ? [bubble(kept), kept.data && facts(kept.data)]
      : h(
          "p.muted",
          "Not kept. History keeps it only if the request says ",
          h("code", "keep_content"),
          ".",
        ),
  );
