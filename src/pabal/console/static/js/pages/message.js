import { may } from "../api.js";
import { h } from "../dom.js";
import { t } from "../ko/message.js";
import { CHANNELS, kindName } from "../names.js";
import { bubble, card, facts, laneName, pageHead, time } from "../ui/parts.js";
import { liveTimeline } from "./timeline.js";

export const message = ({ id, session }) => [
  pageHead(
    t("Message"),
    h("code.text", id),
    may("GET /v1/audit") && h("a.button", { href: `#/audit?about=${id}` }, t("Audit entries")),
  ),
  liveTimeline(id, (found, timeline) =>
    h("div.split", timeline, h("div.stack", details(found), content(found, session))),
  ),
];

function details(found) {
  const [[kind, address]] = Object.entries(found.to);
  return card(
    t("Details"),
    facts({
      [t("To")]: `${kindName(kind)} ${address}`,
      [t("Channel")]: CHANNELS[found.channel],
      [t("Lane")]: laneName(found.lane),
      [t("Caller")]: found.caller,
      [t("App")]: found.app,
      [t("Reference")]: found.reference,
      [t("Template")]: found.template,
      [t("Category")]: found.category,
      [t("Campaign")]: found.campaign && campaignLink(found.campaign),
      [t("Sent in the digest")]:
        found.digest && h("a", { href: `#/messages/${found.digest}` }, found.digest),
      [t("Accepted")]: time(found.accepted_at),
      [t("Scheduled for")]: time(found.send_at),
      [t("Opened")]: time(found.opened_at),
      [t("Expires")]: time(found.expires_at),
    }),
  );
}

const campaignLink = (id) =>
  may("GET /v1/campaigns/{id}") ? h("a", { href: `#/campaigns/${id}` }, id) : id;

function content({ content: kept, caller }, session) {
  if (kept) return card(t("Content"), bubble(kept), kept.data && facts(kept.data));
  const why =
    session.reads_all_content || caller === session.name
      ? t("Not kept. History keeps it only if the request says {field}.", {
          field: h("code", "keep_content"),
        })
      : t("Hidden. Only operators and admins see the content of other callers' messages.");
  return card(t("Content"), h("p.muted", why));
}
