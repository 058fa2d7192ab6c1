import { now } from "../../api.js";
import { h } from "../../dom.js";
import { clock, count, percent, sum } from "../../format.js";
import { t } from "../../ko/overview.js";
import { CARRIERS, CHANNELS } from "../../names.js";
import { columnChart } from "../../ui/charts.js";
import { live } from "../../ui/live.js";
import { card, empty, table } from "../../ui/parts.js";
import { series, stats } from "./stats.js";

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

/** Each gives [good, bad]. Every call that was not accepted is bad, whatever the vendor blamed. */
function calls({ channel, attempts = {} } = {}) {
  const { sent = 0, opt_out: _, dead = 0, ...rest } = attempts;
  // Apps are uninstalled all day, so a dead token says nothing of the vendor.
  return [sent, sum(Object.values(rest)) + (channel === "push" ? 0 : dead)];
}
const receipts = ({ receipts: { delivered = 0, ...rest } = {} } = {}) => [
  delivered,
  sum(Object.values(rest)),
];
const allCalls = ({ attempts = {} } = {}) => sum(Object.values(attempts));
const failures = (figures) => calls(figures)[1] + receipts(figures)[1];
/** A vendor that has reported nothing, such as a push service, has no rate of delivery. */
const delivery = (figures, vendor) =>
  sum(receipts(vendor)) || vendor.channel === "sms"
    ? [receipts(figures)[0], failures(figures)]
    : [0, 0];
const isOf = (vendor) => (figures) =>
  figures.channel === vendor.channel && figures.provider === vendor.provider;

function draw([byVendor, byCarrier]) {
  const rows = byVendor.totals.filter(
    (vendor) => vendor.provider && allCalls(vendor) + failures(vendor),
  );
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
    h("span.key.bad", t("failed, refused or no receipt")),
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
              lastFailures(vendor, byVendor),
            ],
          ],
          [t("Calls over time"), (vendor) => traffic(vendor, byVendor), "traffic"],
          [t("Calls"), (vendor) => count(allCalls(vendor)), "number"],
          [t("Accepted"), (vendor) => success(calls(vendor)), "number"],
          [t("Delivered"), (vendor) => success(delivery(vendor, vendor)), "number"],
          ...[...Object.entries(CARRIERS), [null, t("Unknown carrier")]].map(([carrier, name]) => [
            name,
            (vendor) =>
              success(
                vendor.channel === "sms" ? delivery(onCarrier(vendor, carrier), vendor) : [0, 0],
              ),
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
  // A receipt may come in a later step than its call, so a step can have more failures than calls.
  const column = (point) => [Math.max(0, allCalls(point) - failures(point)), failures(point)];
  const ofChannel = all.points.filter((point) => point.channel === vendor.channel);
  return [
    columnChart(
      t("Calls to {vendor}", { vendor: vendor.provider }),
      series(all, isOf(vendor)).map(([, point]) => column(point)),
      Math.max(1, ...ofChannel.map((point) => sum(column(point)))),
    ),
    h(
      "p.span.muted",
      h("span", minute(all.times[0])),
      h("span", minute(all.times.at(-1) + all.step * 1000)),
    ),
  ];
}

/** When the latest run of steps with many failures began and ended. Idle steps do not end a run. */
function lastFailures(vendor, { points, step }) {
  const isFailing = (point) => failures(point) > (1 - AILING) * allCalls(point);
  const busy = points.filter((point) => isOf(vendor)(point) && allCalls(point) + failures(point));
  const last = busy.findLastIndex(isFailing);
  if (last < 0) return null;
  const first = busy.findLastIndex((point, at) => at < last && !isFailing(point)) + 1;
  return h(
    "p.small.toned.bad",
    t("Failures from {from} to {to}", {
      from: clock(busy[first].at),
      to: clock(Math.min(now(), Date.parse(busy[last].at) + step * 1000)),
    }),
  );
}

const minute = (moment) => clock(moment).slice(0, 5);

function success([good, bad]) {
  if (!good && !bad) return null;
  const share = good / (good + bad);
  const tone = share >= HEALTHY ? "" : share >= AILING ? "toned.warn" : "toned.bad";
  return h(
    `span.${tone}`,
    { title: t("{good} of {all}", { good, all: good + bad }) },
    percent(share),
  );
}
