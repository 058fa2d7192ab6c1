import { h } from "../../dom.js";
import { count, NOTHING, percent, sum } from "../../format.js";
import { t } from "../../ko/overview.js";
import { CARRIERS, CHANNELS } from "../../names.js";
import { columnChart } from "../../ui/charts.js";
import { live } from "../../ui/live.js";
import { card, empty, table } from "../../ui/parts.js";
import { series, stats } from "./stats.js";

// A dead token or a wrong message says nothing of the vendor, and so counts neither way.
const VENDORS_FAULTS = ["retry", "throttle", "unknown", "account"];
const ORDER = ["sms", "alimtalk", "push", "email", "inbox"]; // Those with receipts and failover first.
const HEALTHY = 0.98,
  AILING = 0.9;

export const vendors = (range) =>
  live({
    load: () =>
      Promise.all([stats(range, "channel,provider"), stats(range, "channel,provider,carrier")]),
    draw,
    seconds: range.pause * 2,
  });

/** Each gives [good, bad]. A receipt that says `sent` never came. */
const calls = ({ attempts = {} } = {}) => [
  attempts.sent ?? 0,
  sum(VENDORS_FAULTS.map((fault) => attempts[fault])),
];
const receipts = ({ receipts: { delivered = 0, ...rest } = {} } = {}) => [
  delivered,
  sum(Object.values(rest)),
];
const isOf = (vendor) => (figures) =>
  figures.channel === vendor.channel && figures.provider === vendor.provider;

function draw([byVendor, byCarrier]) {
  const rows = byVendor.totals.filter((vendor) => vendor.provider && sum(calls(vendor)));
  rows.sort((one, other) => ORDER.indexOf(one.channel) - ORDER.indexOf(other.channel));
  if (!rows.length)
    return card(
      t("Vendors"),
      empty("overview", t("No calls to vendors"), t("Nothing was sent in this time range.")),
    );
  const onCarrier = (vendor, carrier) =>
    byCarrier.totals.find((all) => isOf(vendor)(all) && all.carrier === carrier);
  const legend = h(
    "p.muted.small",
    h("span.key.calm", t("accepted")),
    h("span.key.bad", t("failed")),
  );
  return h(
    "div.vendors",
    card(
      [t("Vendors"), legend],
      table(
        [
          [
            t("Vendor"),
            (vendor) => [
              h("strong", vendor.provider),
              h("span.muted.small", ` ${CHANNELS[vendor.channel]}`),
            ],
          ],
          [t("Calls over time"), (vendor) => traffic(vendor, byVendor), "traffic"],
          [t("Calls"), (vendor) => count(sum(calls(vendor))), "number"],
          [t("Accepted"), (vendor) => success(calls(vendor)), "number"],
          [t("Delivered"), (vendor) => success(receipts(vendor)), "number"],
          ...Object.entries(CARRIERS).map(([carrier, name]) => [
            name,
            (vendor) => success(receipts(onCarrier(vendor, carrier))),
            "number",
          ]),
        ],
        rows,
      ),
    ),
  );
}

/** The vendors of a channel share one scale, so that traffic can be seen to move between them. */
function traffic(vendor, all) {
  const top = Math.max(
    1,
    ...all.points
      .filter((point) => point.channel === vendor.channel)
      .map((point) => sum(calls(point))),
  );
  return columnChart(
    t("Calls to {vendor}", { vendor: vendor.provider }),
    series(all, isOf(vendor)).map(([, point]) => calls(point)),
    top,
  );
}

function success([good, bad]) {
  if (!good && !bad) return h("span.muted", NOTHING);
  const share = good / (good + bad);
  const tone = share >= HEALTHY ? "" : share >= AILING ? "toned.warn" : "toned.bad";
  return h(
    `span.${tone}`,
    { title: t("{good} of {all}", { good, all: good + bad }) },
    percent(share),
  );
}
