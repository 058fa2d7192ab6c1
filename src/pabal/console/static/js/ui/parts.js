// The small pieces that pages are made of.

import { getFile } from "../api.js";
import { h } from "../dom.js";
import { count, dateAndTime, NOTHING, percent, sum, words } from "../format.js";
import { t } from "../ko/shell.js";
import { LANES, STATUS_TONES } from "../names.js";
import { isRepeat, toast, whileBusy } from "./actions.js";
import { icon } from "./icons.js";

export const brand = () => h("p.brand", h("img", { src: "logo.svg", alt: "" }), "Pabal");

export const pageHead = (title, summary, ...actions) =>
  h(
    "header.page-head",
    h("div", h("h1", title), summary && h("p", summary)),
    h("div.row", actions),
  );

/** `heading` is a title, or a list of a title and what stands opposite it. */
export function card(heading, ...body) {
  const [title, ...aside] = [heading].flat();
  return h("section.card", title && h("header", h("h2", title), aside), body);
}

export const badge = (tone, text) => h(`span.badge.${tone}`, words(text));
export const statusBadge = (status) => badge(STATUS_TONES[status] ?? "calm", status);
export const laneName = (lane) => lane && h(`span.lane-name.${lane}`, LANES[lane]);
export const notice = (tone, ...text) => h(`p.notice.${tone}`, text);
export const time = (moment) => moment && h("time", { datetime: moment }, dateAndTime(moment));

export const timeBy = (moment, name) => t("{time} by {name}", { time: time(moment), name });

export const empty = (picture, title, advice) =>
  h("div.empty", icon(picture), h("strong", title), h("p", advice));

/** A link to a file. It is fetched here, since a browser does not show why a download is refused. */
export function download(label, href) {
  async function save() {
    const { name, content } = await getFile(href);
    const address = URL.createObjectURL(content);
    h("a", { href: address, download: name ?? "" }).click();
    setTimeout(() => URL.revokeObjectURL(address), 60_000);
  }

  function onclick(event) {
    event.preventDefault();
    if (!isRepeat(event)) whileBusy(link, save, (error) => toast(error.message, "bad"));
  }

  const link = h("a.button", { href, download: "", onclick }, icon("download"), label);
  return link;
}

export const bubble = ({ title, body, html }) =>
  h("div.bubble", title && h("p.text", h("strong", title)), h("p.text", body ?? html));

/** Names and values. Those with no value are left out. */
export const facts = (values) =>
  h(
    "dl.facts",
    Object.entries(values).map(([name, value]) => value && [h("dt", name), h("dd", value)]),
  );

/** Large numbers, each as [name, number, tone]. A zero takes no colour. */
export const figures = (...all) =>
  h(
    "dl.figures",
    all.map(([name, number, tone]) =>
      h(`div.${(number && tone) || ""}`, h("dt", name), h("dd", count(number))),
    ),
  );

/** Parts of a whole, each as [number, tone]. */
export function bar(label, whole, ...parts) {
  const shown = parts.filter(([number]) => number > 0);
  const filled = sum(shown.map(([number]) => number)) / (whole || 1);
  return h(
    "div.bar",
    { role: "progressbar", "aria-label": label, "aria-valuenow": Math.floor(filled * 100) },
    shown.map(([number, tone]) => h(`span.${tone}`, { style: { width: percent(number / whole) } })),
  );
}

const COLUMNS_ON_A_PHONE = 3;

/**
 * Each column is [heading, cell of a row, kind], where kind may be "number" or "prose".
 * On a phone, the rows of a wide table wrap, and each cell carries its heading.
 */
export const table = (columns, rows) =>
  h(
    `div.table.${columns.length > COLUMNS_ON_A_PHONE ? "wide" : ""}`,
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          columns.map(([heading, , kind = ""]) => h(`th.${kind}`, { scope: "col" }, heading)),
        ),
      ),
      h(
        "tbody",
        rows.map((row) =>
          h(
            "tr",
            columns.map(([heading, cell, kind = ""]) =>
              h(`td.${kind}`, { "data-heading": heading }, cell(row) ?? h("span.nothing", NOTHING)),
            ),
          ),
        ),
      ),
    ),
  );
