import { get, withQuery } from "../../api.js";
import { h } from "../../dom.js";
import { clock, joined } from "../../format.js";
import { t } from "../../ko/demo.js";
import { CARRIERS, CHANNELS } from "../../names.js";
import { filters } from "../../ui/filters.js";
import { field } from "../../ui/form.js";
import { live } from "../../ui/live.js";
import { bubble, card } from "../../ui/parts.js";

const TYPES = { PUSH: CHANNELS.push, ATA: CHANNELS.alimtalk, EMAIL: CHANNELS.email };

export const phones = (query) =>
  card(
    t("What the simulated phones received"),
    live({
      load: () => get("v1/demo/phones", query),
      draw: ({ items }) => h("div.phones", items.map(phone)),
      seconds: 1,
    }),
    filters("demo", query, t("Show"), field(t("Other user or address"), "to")),
  );

const phone = ({ user, name, phone: number, carrier, messages }) =>
  h(
    "section.phone",
    { "aria-label": user ?? name },
    h(
      "header",
      h("h3", name, " ", user && h("a", { href: withQuery("#/users", { user }) }, user)),
      h("p.muted.small", joined(number, CARRIERS[carrier])),
    ),
    messages.length ? h("ol.stack", messages.map(received)) : h("p.muted", t("Nothing yet")),
  );

const received = (message) =>
  h(
    "li",
    h(
      "p.muted.small",
      joined(TYPES[message.type] ?? message.type, message.vendor, clock(message.at)),
    ),
    bubble(message),
  );
