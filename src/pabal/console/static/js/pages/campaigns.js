import { call, get, path } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { CAMPAIGN_TONES, CHANNELS, channelsOf, LANES, RECIPIENT_KINDS } from "../names.js";
import { field, fields, form, more, prefilled, submit } from "../ui/form.js";
import { paged } from "../ui/live.js";
import { badge, bar, card, empty, laneName, pageHead, table, time } from "../ui/parts.js";

const ENCODINGS = {
  "": "Detect",
  "utf-8": "UTF-8",
  "utf-16": "UTF-16",
  cp949: "CP949",
  cp1252: "CP1252",
};

// Someone who comes back with a corrected file need not write the text again.
let lastDraft = {};

export function campaigns({ session }) {
  const list = paged({ load: (cursor) => get("v1/campaigns", { cursor }), draw });
  return [
    pageHead(
      "Campaigns",
      "Bulk sends from a CSV or Excel file. Nothing goes out before you have seen the dry run.",
    ),
    card("New campaign", prefilled(composer(session), lastDraft)),
    card("Recent campaigns", list),
  ];
}

const composer = (session) =>
  form(
    upload,
    h(
      "div.split",
      h(
        "div.stack",
        field("Recipients", "file", {
          type: "file",
          required: true,
          hint: "One row each, with a column such as user, phone or email.",
        }),
        fields(
          field("Channel", "channel", { options: channelsOf(session) }),
          field("Lane", "lane", {
            options: {
              "": "Choose",
              bulk: `${LANES.bulk}: notices`,
              ad: `${LANES.ad}: promotions`,
            },
            required: true,
          }),
        ),
      ),
      h(
        "div.stack",
        field("Title", "title"),
        field("Body", "body", { rows: 3, hint: "#{column} is filled from each row." }),
      ),
    ),
    more(
      "Template, pace and time",
      field("Template", "template"),
      field("Messages a second", "rate", { type: "number", min: 0.01, step: "any" }),
      field("Send at", "send_at", { type: "datetime-local" }),
      field("Life in seconds", "ttl", { type: "number", min: 1 }),
      field("App", "app", { placeholder: "default" }),
    ),
    more(
      "How to read the file",
      field("Heading of the recipients' column", "heading"),
      field("That column holds", "kind", { options: RECIPIENT_KINDS }),
      field("Sheet", "sheet"),
      field("Encoding", "encoding", { options: ENCODINGS }),
    ),
    submit("Upload for a dry run"),
  );

async function upload({ file, kind, heading, ...request }) {
  lastDraft = { ...request, ...(heading && { kind, heading }) };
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
            "Campaign",
            ({ id, name }) => h("a", { href: `#/campaigns/${id}` }, name ?? id),
            "prose",
          ],
          ["State", ({ state }) => badge(CAMPAIGN_TONES[state], state)],
          ["Channel", ({ channel }) => CHANNELS[channel]],
          ["Lane", ({ lane }) => laneName(lane)],
          ["Queued", ({ queued, report }) => bar("Queued", report?.recipients, [queued, "busy"])],
          ["Recipients", ({ report }) => count(report?.recipients), "number"],
          ["Created", ({ created_at, caller }) => [time(created_at), " by ", caller]],
        ],
        items,
      )
    : empty("campaigns", "No campaigns yet", "Upload a file above to begin one.");
