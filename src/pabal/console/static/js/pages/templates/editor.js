// One template: a form that edits a draft of it, beside a preview of that draft.

import { call, get, may, path, withQuery } from "../../api.js";
import { h } from "../../dom.js";
import { t } from "../../ko/templates.js";
import { appsOf } from "../../names.js";
import { ask, askingButton, button, toast } from "../../ui/actions.js";
import { field, fields, form, submit } from "../../ui/form.js";
import { card, notice, pageHead, time } from "../../ui/parts.js";
import { previewOf } from "./preview.js";
import { boundField, textsEditor } from "./texts.js";

export const templateAddress = ({ name, app }, version) =>
  withQuery("#/templates", { name, app, version });

/** With no `shown` version it makes a new template. */
export function editor({ shown, latest, session }) {
  const draft = shown ? draftOf(shown) : { app: Object.keys(appsOf(session))[0], locales: {} };
  const mayWrite = may("PUT /v1/templates/{name}") && session.apps.includes(draft.app);
  const preview = previewOf(draft);
  const texts = textsEditor(draft, { session, mayWrite, onChange: preview.update });

  async function save({ name = shown.name }) {
    const current = await existing(name, draft.app);
    if (current && current.version !== latest?.version && !(await ask(replacing(current)))) return;
    const saved = await call("PUT", path`v1/templates/${name}`, draft);
    toast(t("Version {version} is in use.", { version: saved.version }));
    reopen(saved);
  }

  const syntaxes = {
    "": t("Simple: {example}", { example: "#{name}" }),
    liquid: t("Liquid: {example}", { example: "{{ name }}" }),
  };
  const settings = fields(
    !shown && field(t("Name"), "name", { required: true, maxlength: 100 }),
    !shown && boundField(draft, t("App"), "app", { options: appsOf(session) }),
    boundField(draft, t("Syntax"), "syntax", { options: syntaxes }),
    boundField(draft, t("Default language"), "default_locale", { placeholder: "ko" }),
  );
  const element = form(
    save,
    h("fieldset", { disabled: !mayWrite }, settings),
    texts,
    mayWrite && submit(shown ? t("Save as a new version") : t("Create template")),
  );
  element.addEventListener("input", () => preview.update(texts.locale()));
  return [
    shown ? heading(shown, latest, mayWrite) : pageHead(t("New template")),
    shown?.archived_at && notice("warn", t("It is archived, so requests cannot name it.")),
    shown?.version < latest?.version &&
      notice("warn", t("This is an old version. Version {version} is the latest.", latest)),
    h("div.split", card(null, element), preview),
  ];
}

/** The request that would store this version again, with the parts that the form does not show. */
function draftOf({ name, version, variables, created_by, created_at, archived_at, ...request }) {
  return structuredClone(request);
}

/** The app's own template of this name, and not a shared one that it would take the place of. */
async function existing(name, app) {
  const lists = await Promise.all(
    [false, true].map((archived) => get("v1/templates", { archived })),
  );
  return lists.flatMap(({ items }) => items).find((each) => each.name === name && each.app === app);
}

const replacing = ({ name, version, created_by, created_at }) => ({
  question: t("Replace version {version} of {name}?", { version, name }),
  detail: h(
    "p",
    t("{name} saved it at {time}. Your texts do not include their changes.", {
      name: created_by,
      time: time(created_at),
    }),
  ),
  verb: t("Replace it"),
  danger: true,
});

function reopen(template) {
  if (location.hash === templateAddress(template)) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = templateAddress(template);
}

function heading(shown, latest, mayWrite) {
  const { name, app, created_at, created_by } = shown;
  const numbers = Array.from({ length: latest.version }, (_, at) => at + 1);
  const versions = h(
    "select.versions",
    {
      "aria-label": t("Version"),
      onchange: () => (location.hash = templateAddress(shown, versions.value)),
    },
    numbers
      .reverse()
      .map((version) => h("option", { value: version }, t("Version {version}", { version }))),
  );
  versions.value = shown.version;
  const change = (verb) => async () =>
    reopen(await call("POST", withQuery(path`v1/templates/${name}/${verb}`, { app })));
  const archiving = {
    question: t("Archive {name}?", { name }),
    detail: t("New requests that name it are refused. Running campaigns go on."),
    verb: t("Archive it"),
    danger: true,
  };
  return pageHead(
    name,
    t("App {app}, saved {time} by {name}", { app, time: time(created_at), name: created_by }),
    versions,
    mayWrite &&
      (latest.archived_at
        ? button(t("Restore"), change("restore"))
        : askingButton(t("Archive"), archiving, change("archive"))),
  );
}
