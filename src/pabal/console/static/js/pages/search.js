import { get, path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { capital } from "../format.js";
import { CHANNELS, STATUS_TONES } from "../names.js";
import { filters } from "../ui/filters.js";
import { field, MOMENT } from "../ui/form.js";
import { paged } from "../ui/live.js";
import { card, download, empty, laneName, pageHead, table, time } from "../ui/parts.js";
import { fate } from "./timeline.js";

const STATUSES = Object.fromEntries(
  Object.keys(STATUS_TONES).map((status) => [status, capital(status)]),
);

export function search({ query }) {
  const load = (cursor) =>
    query.id
      ? get(path`v1/messages/${query.id}`).then((message) => ({ items: [message] }))
      : get("v1/messages", { ...query, cursor });
  return [
    pageHead(
      "Messages",
      "Find out what became of a message, newest first.",
      !query.id && download("Export CSV", withQuery("v1/messages/export", query)),
    ),
    card(
      null,
      filters(
        "messages",
        query,
        "Search",
        field("User", "user"),
        field("Phone", "phone", { type: "tel" }),
        field("Reference", "reference"),
        field("Status", "status", { options: { "": "Any", ...STATUSES } }),
        field("Message id", "id"),
        field("Email", "email"),
        field("Campaign", "campaign"),
        field("Caller", "caller"),
        field("App of the user", "app"),
        field("Since", "since", MOMENT),
        field("Until", "until", MOMENT),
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
            "Accepted",
            ({ id, accepted_at }) => h("a", { href: `#/messages/${id}` }, time(accepted_at)),
          ],
          [
            "To",
            ({ to }) =>
              Object.entries(to).map(([kind, address]) => [
                address,
                h("span.muted.small", ` ${kind}`),
              ]),
            "prose",
          ],
          ["Status", fate],
          ["Channel", ({ channel }) => CHANNELS[channel]],
          ["Lane", ({ lane }) => laneName(lane)],
          ["Caller", ({ caller }) => caller],
          ["Reference", ({ reference }) => reference, "prose"],
        ],
        messages,
      )
    : empty(
        "messages",
        "No messages found",
        "Filters match whole values. Try fewer of them, or a wider time range.",
      );
