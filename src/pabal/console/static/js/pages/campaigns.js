import { call, get, may, path } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { t } from "../ko/campaigns.js";
import { appsOf, CAMPAIGN_TONES, CHANNELS, channelsOf, RECIPIENT_KINDS } from "../names.js";
import { field, fields, form, more, prefilled, submit } from "../ui/form.js";
import { paged } from "../ui/live.js";
import { badge, bar, card, empty, laneName, pageHead, table, timeBy } from "../ui/parts.js";

const ENCODINGS = {
  "": t("Detect"),
  "utf-8": "UTF-8",
  "utf-16": "UTF-16",
  cp949: "CP949",
  cp1252: "CP1252",
};

// Someone who comes back with a corrected file need not write the text again. Drafts are kept
// by session, so that the next person to sign in does not see one.
const drafts = new WeakMap();

export function campaigns({ session }) {
  const list = paged({ load: (cursor) => get("v1/campaigns", { cursor }), draw, seconds: 3 });
  return [
    pageHead(
      t("Campaigns"),
      t("Bulk sends from a CSV or Excel file. Nothing goes out before you have seen the dry run."),
    ),
    may("POST /v1/campaigns") &&
      card(t("New campaign"), prefilled(composer(session), drafts.get(session) ?? {})),
    card(t("Recent campaigns"), list),
  ];
}

const composer = (session) =>
  form(
    (values) => upload(values, session),
    h(
      "div.split",
      h(
        "div.stack",
        field(t("Recipients"), "file", {
          type: "file",
          required: true,
          hint: t("One row each, with a column such as user, phone or email."),
        }),
        fields(
          field(t("Channel"), "channel", { options: channelsOf(session) }),
          field(t("Lane"), "lane", {
            options: {
              "": t("Choose"),
              bulk: t("Bulk: notices"),
              ad: t("Ad: promotions"),
            },
            required: true,
          }),
          field(t("App"), "app", { options: appsOf(session) }),
        ),
      ),
      h(
        "div.stack",
        field(t("Title"), "title"),
        field(t("Body"), "body", {
          rows: 3,
          hint: t("{variable} is filled from each row.", { variable: `#{${t("column")}}` }),
        }),
      ),
    ),
    more(
      t("Template, pace and time"),
      field(t("Template"), "template"),
      field(t("Messages a second"), "rate", { type: "number", min: 0.01, step: "any" }),
      field(t("Send at"), "send_at", { type: "datetime-local" }),
      field(t("Life in seconds"), "ttl", { type: "number", min: 1 }),
    ),
    more(
      t("How to read the file"),
      field(t("Heading of the recipients' column"), "heading"),
      field(t("That column holds"), "kind", { options: RECIPIENT_KINDS }),
      field(t("Sheet"), "sheet"),
      field(t("Encoding"), "encoding", { options: ENCODINGS }),
    ),
    submit(t("Upload for a dry run")),
  );

async function upload({ file, kind, heading, ...request }, session) {
  drafts.set(session, { ...request, ...(heading && { kind, heading }) });
  const columns = heading && { [kind]: heading };
  const { id } = await call("POST", "v1/campaigns", { ...request, columns, name: file.name });
  try {
    await call("PUT", path`v1/campaigns/${id}/file`, file);
  } catch (error) {
    await call("DELETE", path`v1/campaigns/${id}`);
    throw error;
  }
  location.hash = `#/campaigns/${id}`;
}

const draw = (items) =>
  items.length
    ? table(
        [
          [
            t("Campaign"),
            ({ id, name }) => h("a", { href: `#/campaigns/${id}` }, name ?? id),
            "prose",
          ],
          [t("State"), ({ state }) => badge(CAMPAIGN_TONES[state], state)],
          [t("Channel"), ({ channel }) => CHANNELS[channel]],
          [t("Lane"), ({ lane }) => laneName(lane)],
          [
            t("Queued"),
            ({ queued, report }) => bar(t("Queued"), report?.recipients, [queued, "busy"]),
          ],
          [t("Recipients"), ({ report }) => count(report?.recipients), "number"],
          [t("Created"), ({ created_at, caller }) => timeBy(created_at, caller)],
        ],
        items,
      )
    : empty(
        "campaigns",
        t("No campaigns yet"),
        may("POST /v1/campaigns") && t("Upload a file above to begin one."),
      );
