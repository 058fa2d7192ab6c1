// Replaying and discarding. Each begins with a dry run, and then takes only what that one saw.

import { call, get, path } from "../../api.js";
import { h } from "../../dom.js";
import { capital, count, counted, joined } from "../../format.js";
import { ask, button, toast } from "../../ui/actions.js";
import { field } from "../../ui/form.js";
import { badge, bar, card, facts, table, time } from "../../ui/parts.js";

const JOBS_SHOWN = 8;
const TONES = { running: "busy", done: "good", cancelled: "calm" };
const FATES = {
  replayed: "sent again",
  discarded: "discarded",
  expired: "expired",
  got_through: "through already",
  under_way: "still under way",
  no_topic: "without a route",
};

export async function replay(filter) {
  const plan = await dryRun("replay", filter);
  const rate = field("Messages a second", "rate", { type: "number", min: 1, value: plan.rate });
  const question = {
    question: `Replay ${counted(plan.total, "letter")}?`,
    detail: [findings(plan), rate],
    verb: "Replay them",
  };
  if (await ask(question)) await start(plan, { rate: rate.querySelector("input").valueAsNumber });
}

export async function discard(filter) {
  const plan = await dryRun("discard", filter);
  const question = {
    question: `Discard ${counted(plan.total, "letter")}?`,
    detail: "They can never be replayed afterwards.",
    verb: "Discard them",
    danger: true,
  };
  if (await ask(question)) await start(plan);
}

async function dryRun(action, filter) {
  let job = await call("POST", `v1/dead-letters/${action}`, { ...filter, dry_run: true });
  const page = location.hash;
  if (job.state === "running")
    toast(`The dry run is looking at ${counted(job.total, "letter")}.`, "busy");
  while (job.state === "running") {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    job = await get(path`v1/dead-letters/jobs/${job.id}`);
  }
  if (job.state !== "done" || location.hash !== page)
    throw new Error("The dry run was given up. Nothing has changed.");
  return job;
}

async function start({ action, filter }, options) {
  const job = await call("POST", `v1/dead-letters/${action}`, { ...filter, ...options });
  toast(job.state === "running" ? "Started. It goes on if you leave." : `Done: ${outcome(job)}.`);
}

const fatesOf = (job) => Object.entries(FATES).filter(([fate]) => job[fate]);
const outcome = (job) =>
  fatesOf(job)
    .map(([fate, text]) => `${count(job[fate])} ${text}`)
    .join(", ") || "none";

const findings = (plan) => [
  h("p", "What the dry run found:"),
  facts(
    Object.fromEntries(
      fatesOf(plan).map(([fate, text]) => [
        fate === "replayed" ? "To be sent again" : capital(text),
        h("strong", count(plan[fate])),
      ]),
    ),
  ),
];

export function jobsCard(all, refresh) {
  const jobs = all.filter((job) => !job.dry_run).slice(0, JOBS_SHOWN);
  const stop = (job) =>
    button("Stop", () => call("POST", path`v1/dead-letters/jobs/${job.id}/cancel`).then(refresh));
  return (
    jobs.length > 0 &&
    card(
      "Replays and discardings",
      table(
        [
          ["Started", (job) => [time(job.started_at), " by ", job.started_by]],
          ["What", ({ action, filter }) => joined(capital(action), filter.cause), "prose"],
          ["Progress", (job) => bar("Progress", job.total, [job.done, TONES[job.state]])],
          ["Outcome", outcome, "prose"],
          [
            "State",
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
