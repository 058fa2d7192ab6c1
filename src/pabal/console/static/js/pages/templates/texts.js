// The fields for a draft's texts, one language at a time. They write straight into the draft.

import { fill, h } from "../../dom.js";
import { t } from "../../ko/templates.js";
import { ask, button } from "../../ui/actions.js";
import { field, fields } from "../../ui/form.js";

const MAX_BUTTONS = 5;
const BUTTON_TYPES = {
  WL: t("Web link"),
  AL: t("App link"),
  DS: t("Delivery tracking"),
  BK: t("Bot keyword"),
  MD: t("Forward message"),
  AC: t("Add channel"),
};
const BUTTON_LINKS = {
  link: t("Mobile link"),
  pc_link: t("PC link"),
  ios_link: t("Link for iOS"),
  android_link: t("Link for Android"),
};

/** A field that keeps `target[name]` equal to its value, and removes it when blank. */
export function boundField(target, label, name, options) {
  function oninput({ target: { value } }) {
    if (value) target[name] = value;
    else delete target[name];
  }
  return field(label, name, { value: target[name], oninput, ...options });
}

/** `.locale()` gives the language on show, which is blank for the default texts. */
export function textsEditor(draft, { session, mayWrite, onChange }) {
  const region = h("div.stack");
  let current = "";

  function show(locale) {
    current = locale;
    const tab = (tag) =>
      h(
        "button",
        { type: "button", "aria-pressed": String(tag === locale), onclick: () => show(tag) },
        tag || t("Default"),
      );
    const texts = locale ? draft.locales[locale] : draft;
    fill(
      region,
      h(
        "div.row",
        { role: "group", "aria-label": t("Languages") },
        ["", ...Object.keys(draft.locales)].map(tab),
        mayWrite && button(t("Add a language"), addLanguage, "quiet"),
        mayWrite && locale && button(t("Remove this language"), removeLanguage, "quiet"),
      ),
      h(
        "fieldset.stack",
        { disabled: !mayWrite },
        textFields(texts, !locale),
        session.alimtalk_providers.length > 0 &&
          alimtalkFields(texts, session.alimtalk_providers, () => onChange(current)),
      ),
    );
    onChange(locale);
  }

  async function addLanguage() {
    const detail = field(t("Language tag"), "tag", {
      required: true,
      pattern: "[A-Za-z]{2,3}(-[A-Za-z0-9]{1,8})*",
      hint: t("Such as en, ja or en-GB."),
    });
    if (!(await ask({ question: t("Add a language"), detail, verb: t("Add") }))) return;
    const tag = detail.querySelector("input").value;
    draft.locales[tag] ??= {};
    show(tag);
  }

  function removeLanguage() {
    delete draft.locales[current];
    show("");
  }

  show("");
  return Object.assign(region, { locale: () => current });
}

const folded = (title, isOpen, ...children) =>
  h("details", { open: Boolean(isOpen) }, h("summary", title), h("div.stack", children));

const textFields = (texts, isDefault) => [
  boundField(texts, t("Title"), "title"),
  boundField(texts, t("Body"), "body", { rows: 4 }),
  boundField(texts, t("Text for SMS"), "sms", { rows: 2, hint: t("If blank, the body is sent.") }),
  folded(
    t("Image and link"),
    texts.image || texts.link,
    fields(boundField(texts, t("Image URL"), "image"), boundField(texts, t("Link"), "link")),
  ),
  folded(
    t("Email"),
    texts.html,
    boundField(texts, "HTML", "html", { rows: 8, spellcheck: "false" }),
    isDefault &&
      fields(
        boundField(texts, t("Layout template"), "layout"),
        boundField(texts, t("Reply-to address"), "reply_to"),
      ),
    texts.attachments?.length > 0 &&
      h(
        "p.muted",
        t("Attached: {files}", {
          files: texts.attachments.map((file) => file.filename).join(", "),
        }),
      ),
  ),
];

function alimtalkFields(texts, providers, onChange) {
  texts.alimtalk ??= {};
  texts.buttons ??= [];
  const buttons = h("div.stack");

  function setButtons(all) {
    texts.buttons = all;
    const remove = (one) => () => setButtons(all.filter((each) => each !== one));
    fill(
      buttons,
      all.map((one) => buttonFields(one, remove(one))),
      all.length < MAX_BUTTONS &&
        h(
          "div.row",
          button(t("Add a button"), () => setButtons([...all, {}])),
        ),
    );
    onChange();
  }

  setButtons(texts.buttons);
  const vendors = new Set([...providers, ...Object.keys(texts.alimtalk)]);
  return folded(
    t("AlimTalk"),
    Object.keys(texts.alimtalk).length,
    fields(
      [...vendors].map((vendor) =>
        boundField(texts.alimtalk, t("Template id at {vendor}", { vendor }), vendor, { name: "" }),
      ),
    ),
    boundField(texts, t("Approved text"), "alimtalk_body", {
      rows: 3,
      hint: t("If blank, the body is sent."),
    }),
    buttons,
    field(t("Variables of buttons that are not listed here"), "button_variables", {
      value: texts.button_variables?.join(", "),
      hint: t("Separated by commas."),
      oninput: ({ target }) => (texts.button_variables = target.value.match(/[^,\s]+/g) ?? []),
    }),
  );
}

const buttonFields = (one, remove) =>
  h(
    "div.stack.inset",
    fields(
      boundField(one, t("Button name"), "name", { name: "", required: true, maxlength: 14 }),
      boundField(one, t("Button type"), "type", { name: "", options: BUTTON_TYPES }),
      Object.entries(BUTTON_LINKS).map(([name, label]) =>
        boundField(one, label, name, { name: "" }),
      ),
    ),
    h("div.row", button(t("Remove this button"), remove, "quiet")),
  );
