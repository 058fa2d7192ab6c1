import { get, path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { capital, words } from "../format.js";
import { t } from "../ko/search.js";
import { CHANNELS, kindName, STATUS_TONES } from "../names.js";
import { filters } from "../ui/filters.js";
import { field, MOMENT } from "../ui/form.js";
import { paged } from "../ui/live.js";
import { card, download, empty, laneName, pageHead, table, time } from "../ui/parts.js";
import { fate } from "./timeline.js";

const STATUSES = Object.fromEntries(
  Object.keys(STATUS_TONES).map((status) => [status, capital(words(status))]),
);

export function search({ query }) {
  const load = (cursor) =>
    query.id
      ? get(path`v1/messages/${query.id}`).then((message) => ({ items: [message] }))
      : get("v1/messages", { ...query, cursor });
  return [
    pageHead(
      t("Messages"),
      t("Find out what became of a message, newest first."),
      !query.id && download(t("Export CSV"), withQuery("v1/messages/export", query)),
    ),
    card(
      null,
      filters(
        "messages",
        query,
        t("Search"),
        field(t("User"), "user"),
        field(t("Phone"), "phone", { type: "tel" }),
        field(t("Reference"), "reference"),
        field(t("Status"), "status", { options: { "": t("Any"), ...STATUSES } }),
        field(t("Message id"), "id"),
        field(t("Email"), "email"),
        field(t("Campaign"), "campaign"),
        field(t("Caller"), "caller"),
        field(t("App of the user"), "app"),
        field(t("Since"), "since", MOMENT),
        field(t("Until"), "until", MOMENT),
      ),
    ),
    card(null, paged({ load, draw })),
  ];
}

const draw = (messages) =>
  messages.length
    ? table(
        [
          [
            t("Accepted"),
            ({ id, accepted_at }) => h("a", { href: `#/messages/${id}` }, time(accepted_at)),
          ],
          [
            t("To"),
            ({ to }) =>
              Object.entries(to).map(([kind, address]) => [
                address,
                h("span.muted.small", ` ${kindName(kind)}`),
              ]),
            "prose",
          ],
          [t("Status"), fate],
          [t("Channel"), ({ channel }) => CHANNELS[channel]],
          [t("Lane"), ({ lane }) => laneName(lane)],
          [t("Caller"), ({ caller }) => caller],
          [t("Reference"), ({ reference }) => reference, "prose"],
        ],
        messages,
      )
    : empty(
        "messages",
        t("No messages found"),
        t("Filters match whole values. Try fewer of them, or a wider time range."),
      );
