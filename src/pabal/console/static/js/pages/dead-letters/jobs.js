// Replaying and discarding. Each begins with a dry run, and then takes only what that one saw.

import { call, get, now, path } from "../../api.js";
import { h } from "../../dom.js";
import { capital, count, joined, sum, words } from "../../format.js";
import { t } from "../../ko/dead-letters.js";
import { ask, button, toast } from "../../ui/actions.js";
import { field } from "../../ui/form.js";
import { badge, bar, card, facts, table, timeBy } from "../../ui/parts.js";

const JOBS_SHOWN = 8;
const TONES = { running: "busy", done: "good", cancelled: "calm" };
const RESULTS = {
  replayed: t("queued again"),
  discarded: t("discarded"),
  expired: t("expired"),
  got_through: t("through already"),
  under_way: t("still under way"),
  no_topic: t("without a route"),
};

export async function replay(filter) {
  const plan = await dryRun("replay", filter);
  const rate = field(t("Messages a second"), "rate", {
    type: "number",
    required: true,
    min: 0.001,
    max: 1_000_000,
    step: "any",
    value: plan.rate,
  });
  const question = {
    question: t("Replay {n|dead letter|dead letters}?", { n: plan.total }),
    detail: [findings(plan), rate],
    verb: t("Replay them"),
  };
  if (await ask(question)) await start(plan, { rate: rate.querySelector("input").valueAsNumber });
}

export async function discard(filter) {
  const plan = await dryRun("discard", filter);
  const question = {
    question: t("Discard {n|dead letter|dead letters}?", { n: plan.total }),
    detail: t("They can never be replayed afterwards."),
    verb: t("Discard them"),
    danger: true,
  };
  if (await ask(question)) await start(plan);
}

async function dryRun(action, filter) {
  let job = await call("POST", `v1/dead-letters/${action}`, { ...filter, dry_run: true });
  const page = location.hash;
  if (job.state === "running")
    toast(t("The dry run is looking at {n|dead letter|dead letters}.", { n: job.total }), "busy");
  while (job.state === "running") {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    job = await get(path`v1/dead-letters/jobs/${job.id}`);
  }
  if (job.state !== "done" || location.hash !== page)
    throw new Error(t("The dry run was given up. Nothing has changed."));
  return job;
}

async function start({ action, filter }, options) {
  const job = await call("POST", `v1/dead-letters/${action}`, { ...filter, ...options });
  toast(
    job.state === "running"
      ? t("Started. It goes on if you leave.")
      : t("Done: {outcome}.", { outcome: outcome(job) }),
    action === "replay" ? "busy" : "good",
  );
}

const resultsOf = (job) => Object.entries(RESULTS).filter(([result]) => job[result]);
const outcome = (job) =>
  resultsOf(job)
    .map(([result, text]) => t("{n} {result}", { n: job[result], result: text }))
    .join(", ") || t("none");

const findings = (plan) => [
  h("p", t("What the dry run found:")),
  facts(
    Object.fromEntries(
      resultsOf(plan).map(([result, text]) => [
        result === "replayed" ? t("To be queued again") : capital(text),
        h("strong", count(plan[result])),
      ]),
    ),
  ),
];

const SETTLED_AFTER_MS = 600_000;
const settled = new Map();

/** Loads the latest jobs, each replay with what became of its messages. */
export async function loadJobs() {
  const { items } = await get("v1/dead-letters/jobs");
  const jobs = items.filter((job) => !job.dry_run).slice(0, JOBS_SHOWN);
  return Promise.all(jobs.map((job) => (job.replayed ? withOutcomes(job).catch(() => job) : job)));
}

async function withOutcomes({ id }) {
  const job = settled.get(id) ?? (await get(path`v1/dead-letters/jobs/${id}`));
  // A receipt can still turn a sent message into a failed one for a while.
  const isOld = job.ended_at && now() - new Date(job.ended_at) > SETTLED_AFTER_MS;
  if (isOld && !job.outcomes.pending && !job.outcomes.held) settled.set(id, job);
  return job;
}

function sinceReplay({ outcomes, replayed }) {
  if (!outcomes) return null;
  const followed = sum(Object.values(outcomes));
  const part = (n, tone, text) => n > 0 && h(`span.badge.${tone}`, text);
  const { sent, not_sent, unknown, held, pending } = outcomes;
  return h(
    "div.row",
    part(sent, "good", t("{n} sent", { n: sent })),
    part(not_sent, "bad", t("{n} not sent", { n: not_sent })),
    part(unknown, "warn", t("{n} unknown", { n: unknown })),
    part(held, "warn", t("{n} held", { n: held })),
    part(pending, "busy", t("{n} waiting", { n: pending })),
    followed > 0 &&
      followed < replayed &&
      h("span.muted.small", t("of the first {n}", { n: followed })),
  );
}

export function jobsCard(jobs, refresh) {
  const stop = (job) =>
    button(t("Stop"), () =>
      call("POST", path`v1/dead-letters/jobs/${job.id}/cancel`).then(refresh),
    );
  return (
    jobs.length > 0 &&
    card(
      t("Replay and discard jobs"),
      table(
        [
          [t("Started"), (job) => timeBy(job.started_at, job.started_by)],
          [
            t("What"),
            ({ action, filter }) => joined(capital(words(action)), filter.cause),
            "prose",
          ],
          [t("Progress"), (job) => bar(t("Progress"), job.total, [job.done, TONES[job.state]])],
          [t("Outcome"), outcome, "prose"],
          [t("Since then"), sinceReplay],
          [
            t("State"),
            (job) =>
              h(
                "div.row",
                badge(TONES[job.state], job.state),
                job.state === "running" && stop(job),
              ),
            "number",
          ],
        ],
        jobs,
      ),
    )
  );
}
