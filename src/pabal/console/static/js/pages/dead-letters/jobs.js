// Replaying and discarding. Each begins with a dry run, and then takes only what that one saw.

import { call, get, path } from "../../api.js";
import { h } from "../../dom.js";
import { capital, count, joined, words } from "../../format.js";
import { t } from "../../ko/dead-letters.js";
import { ask, button, toast } from "../../ui/actions.js";
import { field } from "../../ui/form.js";
import { badge, bar, card, facts, table, timeBy } from "../../ui/parts.js";

const JOBS_SHOWN = 8;
const TONES = { running: "busy", done: "good", cancelled: "calm" };
const RESULTS = {
  replayed: t("sent again"),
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
        result === "replayed" ? t("To be sent again") : capital(text),
        h("strong", count(plan[result])),
      ]),
    ),
  ),
];

export function jobsCard(all, refresh) {
  const jobs = all.filter((job) => !job.dry_run).slice(0, JOBS_SHOWN);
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
