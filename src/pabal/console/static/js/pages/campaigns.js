import { call, get, may, path } from "../api.js";
import { parseConditions } from "../conditions.js";
import { h } from "../dom.js";
import { count, inputTime } from "../format.js";
import { t } from "../ko/campaigns.js";
import { appsOf, CAMPAIGN_TONES, CHANNELS, channelsOf, RECIPIENT_KINDS } from "../names.js";
import { field, fields, form, more, prefilled, submit } from "../ui/form.js";
import { paged } from "../ui/live.js";
import { badge, bar, card, empty, laneName, pageHead, table, timeBy } from "../ui/parts.js";

const PLATFORMS = Object.fromEntries(
  ["fcm", "apns", "webpush"].map((kind) => [kind, RECIPIENT_KINDS[kind]]),
);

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
      t("Bulk sends to an audience or a file. Nothing goes out before you have seen the dry run."),
    ),
    may("POST /v1/campaigns") &&
      card(
        t("New campaign"),
        withOneSource(prefilled(composer(session), drafts.get(session) ?? {})),
      ),
    card(t("Recent campaigns"), list),
  ];
}

/** Shows the fields of a file or of an audience, whichever is chosen. */
function withOneSource(element) {
  function show() {
    for (const part of element.querySelectorAll("[data-source]")) {
      part.hidden = part.dataset.source !== element.elements.source.value;
      for (const control of part.querySelectorAll("[name]")) control.disabled = part.hidden;
    }
  }
  element.elements.source.addEventListener("change", show);
  show();
  return element;
}

const only = (source, ...children) => h("div.stack", { "data-source": source }, children);

const composer = (session) =>
  form(
    (values) => create(values, session),
    h(
      "div.split",
      h(
        "div.stack",
        field(t("Send to"), "source", {
          options: { file: t("A CSV or Excel file"), audience: t("An audience of users") },
        }),
        only(
          "file",
          field(t("Recipients"), "file", {
            type: "file",
            required: true,
            hint: t("One row each, with a column such as user, phone or email."),
          }),
        ),
        only(
          "audience",
          field(t("Conditions on attributes"), "audience", {
            rows: 3,
            placeholder: ["city = Seoul", "tier = gold, vip", "age >= 20"].join("\n"),
            hint: t("One on each line. With none, it goes to everyone in the app."),
          }),
          fields(
            field(t("Locale"), "locale", { placeholder: "ko" }),
            field(t("Platform"), "platform", { options: { "": t("Any"), ...PLATFORMS } }),
          ),
        ),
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
          hint: t("{variable} is filled from each row, or from each user's attributes.", {
            variable: `#{${t("column")}}`,
          }),
        }),
        fields(
          field(t("Link"), "link"),
          field(t("Image URL"), "image", { type: "url" }),
          field(t("Category"), "category"),
        ),
      ),
    ),
    more(
      t("Template, pace and time"),
      field(t("Template"), "template"),
      field(t("Messages a second"), "rate", { type: "number", min: 0.01, step: "any" }),
      field(t("Send at"), "send_at", { type: "datetime-local" }),
      field(t("Or at each user's local time"), "local_time", { type: "datetime-local" }),
      field(t("Life in seconds"), "ttl", { type: "number", min: 1 }),
    ),
    only(
      "file",
      more(
        t("How to read the file"),
        field(t("Heading of the recipients' column"), "heading"),
        field(t("That column holds"), "kind", { options: RECIPIENT_KINDS }),
        field(t("Sheet"), "sheet"),
        field(t("Encoding"), "encoding", { options: ENCODINGS }),
      ),
    ),
    submit([
      h("span", { "data-source": "file" }, t("Upload for a dry run")),
      h("span", { "data-source": "audience" }, t("Count for a dry run")),
    ]),
  );

async function create({ file, ...values }, session) {
  drafts.set(session, { ...values, kind: values.heading && values.kind });
  const { source, kind, heading, sheet, encoding, audience, locale, platform, ...rest } = values;
  // The time as it was typed, since each user's own zone applies and not this browser's.
  const request = { ...rest, local_time: rest.local_time && inputTime(rest.local_time) };
  if (source === "file") {
    const columns = heading && { [kind]: heading };
    return upload({ ...request, sheet, encoding, columns, name: file.name }, file);
  }
  const attributes = parseConditions(audience ?? "", unclearCondition);
  const { id } = await call("POST", "v1/campaigns", {
    ...request,
    name: (request.title ?? request.template)?.slice(0, 60),
    audience: { attributes, locale, platform },
  });
  location.hash = `#/campaigns/${id}`;
}

const unclearCondition = (line) =>
  Object.assign(new Error(t("This condition is unclear, or repeats another: {line}", { line })), {
    field: "audience",
  });

async function upload(request, file) {
  const { id } = await call("POST", "v1/campaigns", request);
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
        may("POST /v1/campaigns") && t("Fill in the form above to begin one."),
      );
