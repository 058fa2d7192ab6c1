import { get, may, withQuery } from "../../api.js";
import { h } from "../../dom.js";
import { t } from "../../ko/templates.js";
import { live } from "../../ui/live.js";
import { card, empty, pageHead, table, timeBy } from "../../ui/parts.js";
import { editor, templateAddress } from "./editor.js";

export function templates({ id, query, session }) {
  if (id === "new" && may("PUT /v1/templates/{name}")) return editor({ session });
  if (query.name) return stored(query, session);
  const { archived } = query;
  return [
    pageHead(
      archived ? t("Archived templates") : t("Templates"),
      t("The texts that callers and campaigns send by name, for every channel and language."),
      h(
        "a.button",
        { href: withQuery("#/templates", { archived: archived ? null : true }) },
        archived ? t("Show those in use") : t("Show archived"),
      ),
      may("PUT /v1/templates/{name}") &&
        h("a.button.primary", { href: "#/templates/new" }, t("New template")),
    ),
    card(null, live({ load: () => get("v1/templates", { archived }), draw, seconds: 10 })),
  ];
}

/** Loaded once, since drawing it again would discard what is being typed. */
function stored({ name, app, version }, session) {
  const address = `v1/templates/${encodeURIComponent(name)}`;
  async function load() {
    const latest = await get(address, { app });
    return { latest, shown: version ? await get(address, { app, version }) : latest };
  }
  return live({ load, draw: (found) => editor({ ...found, session }), until: () => true });
}

const languagesOf = ({ default_locale, locales }) =>
  [default_locale ?? t("Default"), ...Object.keys(locales)].join(", ");

const draw = ({ items }) =>
  items.length
    ? table(
        [
          [t("Template"), (each) => h("a", { href: templateAddress(each) }, each.name)],
          [t("App"), ({ app }) => app],
          [t("Title"), ({ title }) => title, "prose"],
          [t("Languages"), languagesOf, "prose"],
          [t("Syntax"), ({ syntax }) => (syntax ? t("Liquid") : t("Simple"))],
          [t("Version"), ({ version }) => version, "number"],
          [t("Saved"), ({ created_at, created_by }) => timeBy(created_at, created_by)],
        ],
        items,
      )
    : empty("templates", t("No templates here"));
