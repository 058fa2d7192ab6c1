import { get } from "../api.js";
import { h } from "../dom.js";
import { words } from "../format.js";
import { t } from "../ko/audit.js";
import { filters } from "../ui/filters.js";
import { field } from "../ui/form.js";
import { paged } from "../ui/live.js";
import { badge, card, empty, pageHead, table, time } from "../ui/parts.js";

const TONES = { ok: "good", unknown: "warn" };

export const audit = ({ query }) => [
  pageHead(
    t("Audit log"),
    t("What people and admin keys did, from the console, the API and the command line."),
  ),
  card(
    null,
    filters(
      "audit",
      query,
      t("Filter"),
      field(t("Who"), "actor"),
      field(t("Action"), "action", { placeholder: "place_hold" }),
      field(t("Message, hold or campaign id"), "about"),
    ),
  ),
  card(null, paged({ load: (cursor) => get("v1/audit", { ...query, cursor }), draw })),
];

const shown = (value) => (typeof value === "object" ? JSON.stringify(value) : value);

/** Turns each message id in a text into a link to its timeline. */
const linked = (text) =>
  text
    .split(/\b([0-9a-f]{32})\b/)
    .map((part, at) => (at % 2 ? h("a", { href: `#/messages/${part}` }, part) : part));

const draw = (entries) =>
  entries.length
    ? table(
        [
          [t("When"), ({ at }) => time(at)],
          [t("Who"), ({ actor, via }) => [actor, h("span.muted.small", ` ${words(via)}`)]],
          [t("Action"), ({ action }) => h("code", action)],
          [
            t("On"),
            ({ target, details }) => [
              linked(target),
              h(
                "p.muted.small",
                linked(
                  Object.entries(details)
                    .map(([name, value]) => `${words(name)} ${shown(value)}`)
                    .join(" · "),
                ),
              ),
            ],
            "prose",
          ],
          [t("Outcome"), ({ outcome }) => badge(TONES[outcome] ?? "bad", outcome)],
        ],
        entries,
      )
    : empty(
        "audit",
        t("Nothing on record"),
        t("Changes of weights, holds, replays and keys appear here."),
      );
