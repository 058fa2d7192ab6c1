import { get } from "../../api.js";
import { h } from "../../dom.js";
import { compact, duration, sum } from "../../format.js";
import { t } from "../../ko/overview.js";
import { LANES } from "../../names.js";
import { lineChart } from "../../ui/charts.js";
import { live } from "../../ui/live.js";
import { badge, laneName, notice } from "../../ui/parts.js";
import { series, stats } from "./stats.js";

const LAST_MINUTE = { seconds: 60, step: 10 };
const BACKLOG_SPAN_MS = 900_000;
const LOST = ["failed", "expired", "unknown"];
const NOTHING_KNOWN = { times: [], points: [], totals: [] };

// The server keeps no past backlogs, so their chart begins when the console is opened.
let backlogs = [];

export const lanes = (range) => live({ load: () => load(range), draw, seconds: range.pause });

/** Backlogs come from the log and rates from the database. Either is worth seeing alone. */
async function load(range) {
  const parts = await Promise.allSettled([
    stats(range, "lane"),
    stats(LAST_MINUTE, "lane"),
    get("v1/lanes"),
  ]);
  const failure = parts.find((part) => part.reason)?.reason;
  if (parts.every((part) => part.reason)) throw failure;
  const [past = NOTHING_KNOWN, recent = NOTHING_KNOWN, waiting] = parts.map((part) => part.value);
  const at = waiting && Date.parse(waiting.measured_at);
  if (waiting)
    backlogs = [
      ...backlogs.filter(([then]) => then < at && then > at - BACKLOG_SPAN_MS),
      [at, waiting.items],
    ];
  return { past, recent, waiting, failure: failure?.message };
}

const draw = (data) => [
  data.failure && notice("warn", data.failure),
  h(
    "div.lanes",
    Object.keys(LANES).map((lane) => laneCard(lane, data)),
  ),
];

function laneCard(lane, { past, recent, waiting }) {
  const ours = (figures) => figures.lane === lane;
  const rates = (of) =>
    series(of, ours).map(([at, point]) => [at, (point?.endings.sent ?? 0) / of.step]);
  const latencies = series(past, ours).map(([at, point]) => [at, point?.p99_ms]);
  const queue = waiting?.items.find(ours),
    lately = recent.totals.find(ours);
  const { endings = {}, receipts = {} } = past.totals.find(ours) ?? {};
  const lost = sum(LOST.flatMap((status) => [endings[status], receipts[status]]));
  const unreported = sum([receipts.overdue, receipts.sent]);
  return h(
    `section.card.lane.${lane}`,
    h(
      "header",
      h("h2", laneName(lane)),
      h(
        "div.row",
        lost > 0 && badge("bad", t("{n} not delivered", { n: lost })),
        unreported > 0 && badge("warn", t("{n} with no receipt", { n: unreported })),
      ),
    ),
    reading(compact(rates(recent).at(-1)?.[1]), t("sent a second")),
    lineChart(
      t("{lane}: sent a second", { lane: LANES[lane] }),
      rates(past),
      (rate) => t("{rate}/s", { rate: compact(rate) }),
      {
        axis: true,
      },
    ),
    h(
      "div.pair",
      h(
        "div",
        h("h3", t("Backlog")),
        reading(
          compact(queue?.backlog),
          queue?.oldest_age >= 1 && t("oldest {age}", { age: duration(queue.oldest_age) }),
        ),
        lineChart(
          t("{lane}: backlog", { lane: LANES[lane] }),
          backlogs.map(([at, all]) => [at, all.find(ours).backlog]),
          compact,
          { least: 10 },
        ),
      ),
      h(
        "div",
        h("h3", t("Latency, p99")),
        reading(
          milliseconds(lately?.p99_ms),
          lately?.p50_ms && `p50 ${milliseconds(lately.p50_ms)}`,
        ),
        lineChart(t("{lane}: latency", { lane: LANES[lane] }), latencies, milliseconds, {
          least: 100,
        }),
      ),
    ),
  );
}

const milliseconds = (number) => duration(number && number / 1000);
const reading = (figure, note) => h("p.reading", h("strong", figure), note && ` ${note}`);
