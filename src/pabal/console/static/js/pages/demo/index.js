// The page that only `pabal demo` offers, since only it serves the routes under v1/demo.

import { call, get } from "../../api.js";
import { h } from "../../dom.js";
import { t } from "../../ko/demo.js";
import { button, toast } from "../../ui/actions.js";
import { live } from "../../ui/live.js";
import { card, pageHead } from "../../ui/parts.js";
import { phones } from "./phones.js";
import { vendorTable } from "./vendors.js";

// These users, templates and categories are made in cli/demo_data.py.
const USERS = { "u-17": "민지", "u-18": "하준", "u-19": t("Alex") };
const ARRIVING = { template: "arriving", category: "orders", variables: { minutes: 5 } };
const RECEIPT = { template: "receipt", category: "orders", variables: { total: 23_500 } };
const COUPON = { template: "lunch-coupon", category: "promotions", lane: "ad" };
const EXAMPLES = [
  [t("Push, or else SMS"), { channel: "push", fallback: ["sms"], ...ARRIVING }],
  [t("AlimTalk"), { channel: "alimtalk", fallback: ["sms"], ...ARRIVING }],
  [t("SMS advertisement"), { channel: "sms", ...COUPON }],
  [t("Email receipt"), { channel: "email", ...RECEIPT }],
  [t("Inbox message"), { channel: "inbox", ...RECEIPT }],
];

export function demo({ query }) {
  const vendors = live({
    load: () => get("v1/demo/vendors"),
    draw: ({ items }) => vendorTable(items, vendors.refresh),
  });
  return [
    pageHead(t("Demo"), t("Every vendor and phone here is simulated. Nothing reaches anyone.")),
    card(
      t("Send an example to three users"),
      h(
        "div.row",
        EXAMPLES.map(([label, request]) => button(label, () => send(request))),
        button(t("Campaign to gold customers"), draftCampaign),
      ),
    ),
    phones(query),
    card(
      [t("Break a vendor"), h("a", { href: "#/overview?range=5m" }, t("Watch the overview"))],
      vendors,
    ),
  ];
}

async function send(request) {
  const to = Object.entries(USERS).map(([user, name]) => ({ user, variables: { name } }));
  await call("POST", "v1/messages", { lane: "realtime", ...request, to, keep_content: true });
  toast(
    request.channel === "inbox"
      ? t("Accepted. An inbox needs no vendor, so see each user's page.")
      : t("Accepted. Watch the phones."),
  );
}

async function draftCampaign() {
  const { id } = await call("POST", "v1/campaigns", {
    ...COUPON,
    name: t("Campaign to gold customers"),
    channel: "sms",
    audience: { attributes: { tier: "gold" } },
  });
  location.hash = `#/campaigns/${id}`;
}
