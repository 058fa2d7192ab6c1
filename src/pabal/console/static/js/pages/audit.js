import { get } from "../api.js";
import { h } from "../dom.js";
import { words } from "../format.js";
import { filters } from "../ui/filters.js";
import { field } from "../ui/form.js";
import { paged } from "../ui/live.js";
import { badge, card, empty, pageHead, table, time } from "../ui/parts.js";

const TONES = { ok: "good", unknown: "warn" };

export const audit = ({ query }) => [
  pageHead("Audit log", "What admins did, from the console, the API and the command line."),
  card(
    null,
    filters(
      "audit",
      query,
      "Filter",
      field("Who", "actor"),
      field("Action", "action", { placeholder: "place_hold" }),
    ),
  ),
  card(null, paged({ load: (cursor) => get("v1/audit", { ...query, cursor }), draw })),
];

const shown = (value) => (typeof value === "object" ? JSON.stringify(value) : value);

const draw = (entries) =>
  entries.length
    ? table(
        [
          ["When", ({ at }) => time(at)],
          ["Who", ({ actor, via }) => [actor, h("span.muted.small", ` ${via}`)]],
          ["Action", ({ action }) => h("code", action)],
          [
            "On",
            ({ target, details }) => [
              target,
              h(
                "p.muted.small",
                Object.entries(details)
                  .map(([name, value]) => `${words(name)} ${shown(value)}`)
                  .join(" · "),
              ),
            ],
            "prose",
          ],
          ["Outcome", ({ outcome }) => badge(TONES[outcome] ?? "bad", outcome)],
        ],
        entries,
      )
    : empty(
        "audit",
        "Nothing on record",
        "Changes of weights, holds, replays and keys appear here.",
      );
