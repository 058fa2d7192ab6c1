import { get, withQuery } from "../../api.js";
import { h } from "../../dom.js";
import { count, joined } from "../../format.js";
import { CHANNELS, LANES } from "../../names.js";
import { button } from "../../ui/actions.js";
import { filters } from "../../ui/filters.js";
import { field, MOMENT } from "../../ui/form.js";
import { live } from "../../ui/live.js";
import { card, empty, laneName, pageHead, table, time } from "../../ui/parts.js";
import { discard, jobsCard, replay } from "./jobs.js";

export function deadLetters({ query }) {
  const region = live({
    load: () => Promise.all([get("v1/dead-letters", query), get("v1/dead-letters/jobs")]),
    draw: ([{ groups, items }, jobs]) => [
      causes(groups, query, region.refresh),
      jobsCard(jobs.items, region.refresh),
      items.length > 0 && newest(items),
    ],
  });
  return [
    pageHead(
      "Dead letters",
      "What could not be sent. Fix the cause, then replay; replaying twice sends once.",
    ),
    card(
      null,
      filters(
        "dead-letters",
        query,
        "Filter",
        field("Cause", "cause"),
        field("Lane", "lane", { options: { "": "Any", ...LANES } }),
        field("Channel", "channel", { options: { "": "Any", ...CHANNELS } }),
        field("Vendor", "provider"),
        field("Caller", "caller"),
        field("Message id", "message"),
        field("Since", "since", MOMENT),
        field("Until", "until", MOMENT),
      ),
    ),
    region,
  ];
}

function causes(groups, query, refresh) {
  if (!groups.length)
    return card(null, empty("check", "No dead letters", "Nothing here is waiting to be replayed."));
  const actions = (filter, which = "") =>
    h(
      "div.row",
      button(`Replay${which}…`, () => replay(filter).then(refresh)),
      button(`Discard${which}…`, () => discard(filter).then(refresh), "danger"),
    );
  return card(
    ["By cause", groups.length > 1 && actions(query, " all")],
    table(
      [
        [
          "Cause",
          ({ cause }) => h("a", { href: withQuery("#/dead-letters", { ...query, cause }) }, cause),
          "prose",
        ],
        ["Letters", (group) => h("strong", count(group.count)), "number"],
        ["Expired", (group) => count(group.expired), "number"],
        ["Oldest", (group) => time(group.oldest)],
        ["Newest", (group) => time(group.newest)],
        ["", ({ cause }) => actions({ ...query, cause }), "number"],
      ],
      groups,
    ),
  );
}

const newest = (letters) =>
  card(
    "Newest letters",
    table(
      [
        [
          "Died",
          ({ message, died_at }) =>
            message ? h("a", { href: `#/messages/${message}` }, time(died_at)) : time(died_at),
        ],
        ["Cause", ({ cause }) => cause, "prose"],
        [
          "To",
          ({ to, topic, partition, offset }) =>
            to ? Object.values(to) : `${topic} [${partition}] at ${offset}`,
          "prose",
        ],
        ["Lane", ({ lane }) => laneName(lane)],
        ["Caller", ({ caller }) => caller],
        ["Content", ({ content }) => content && joined(content.title, content.body), "prose"],
      ],
      letters,
    ),
  );
