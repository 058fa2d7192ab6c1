import { get, may, withQuery } from "../../api.js";
import { h } from "../../dom.js";
import { count, joined } from "../../format.js";
import { t } from "../../ko/dead-letters.js";
import { CHANNELS, LANES } from "../../names.js";
import { button } from "../../ui/actions.js";
import { filters } from "../../ui/filters.js";
import { field, MOMENT } from "../../ui/form.js";
import { paged } from "../../ui/live.js";
import { card, empty, laneName, pageHead, table, time } from "../../ui/parts.js";
import { discard, jobsCard, loadJobs, replay } from "./jobs.js";

export function deadLetters({ query }) {
  async function load(cursor) {
    const withJobs = !cursor && may("GET /v1/dead-letters/jobs");
    const [page, jobs] = await Promise.all([
      get("v1/dead-letters", { ...query, cursor }),
      withJobs ? loadJobs() : [],
    ]);
    return { ...page, jobs };
  }

  const region = paged({
    load,
    draw: (items, { groups, jobs }) => [
      causes(groups, query, region.refresh),
      jobsCard(jobs, region.refresh),
      items.length > 0 && newest(items),
    ],
    seconds: 3,
  });
  return [
    pageHead(
      t("Dead letters"),
      t("What could not be sent. Fix the cause, then replay; replaying twice sends once."),
    ),
    card(
      null,
      filters(
        "dead-letters",
        query,
        t("Filter"),
        field(t("Cause"), "cause"),
        field(t("Lane"), "lane", { options: { "": t("Any"), ...LANES } }),
        field(t("Channel"), "channel", { options: { "": t("Any"), ...CHANNELS } }),
        field(t("Vendor"), "provider"),
        field(t("Caller"), "caller"),
        field(t("Message id"), "message"),
        field(t("Since"), "since", MOMENT),
        field(t("Until"), "until", MOMENT),
      ),
    ),
    region,
  ];
}

function causes(groups, query, refresh) {
  if (!groups.length)
    return card(
      null,
      empty("check", t("No dead letters"), t("Nothing here is waiting to be replayed.")),
    );
  const actions = (filter, replayLabel, discardLabel) =>
    may("POST /v1/dead-letters/replay") &&
    h(
      "div.row",
      button(replayLabel, () => replay(filter).then(refresh)),
      button(discardLabel, () => discard(filter).then(refresh), "danger"),
    );
  return card(
    [t("By cause"), groups.length > 1 && actions(query, t("Replay all…"), t("Discard all…"))],
    table(
      [
        [
          t("Cause"),
          ({ cause }) => h("a", { href: withQuery("#/dead-letters", { ...query, cause }) }, cause),
          "prose",
        ],
        [t("Count"), (group) => h("strong", count(group.count)), "number"],
        [t("Expired"), (group) => count(group.expired), "number"],
        [t("Oldest"), (group) => time(group.oldest)],
        [t("Newest"), (group) => time(group.newest)],
        ["", ({ cause }) => actions({ ...query, cause }, t("Replay…"), t("Discard…")), "number"],
      ],
      groups,
    ),
  );
}

const newest = (letters) =>
  card(
    t("Newest dead letters"),
    table(
      [
        [
          t("Failed"),
          ({ message, died_at }) =>
            message ? h("a", { href: `#/messages/${message}` }, time(died_at)) : time(died_at),
        ],
        [t("Cause"), ({ cause }) => cause, "prose"],
        [
          t("To"),
          ({ to, topic, partition, offset }) =>
            to
              ? Object.values(to)
              : t("{topic} [{partition}] at {offset}", { topic, partition, offset: `${offset}` }),
          "prose",
        ],
        [t("Lane"), ({ lane }) => laneName(lane)],
        [t("Caller"), ({ caller }) => caller],
        [t("Content"), ({ content }) => content && joined(content.title, content.body), "prose"],
      ],
      letters,
    ),
  );
