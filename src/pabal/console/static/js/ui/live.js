// Parts of a page that come from the server: loading, kept fresh, and honest when they are not.

import { fill, h } from "../dom.js";
import { clock } from "../format.js";
import { button } from "./actions.js";
import { empty, notice } from "./parts.js";

const CONTROLS = "a, button, input, select, summary";

/**
 * Draws what `load` gives, and again every few seconds until it leaves the page or `until` holds.
 * After a failure it keeps the last answer, greyed, and goes on trying. `.refresh()` loads now.
 */
export function live({ load, draw, seconds = 3, until = () => false }) {
  const region = h("div.stack", h("div.loading", { role: "status", "aria-label": "Loading" }));
  const warning = notice("warn");
  let timer,
    drawn,
    loadedAt,
    latest = 0;

  function show(data) {
    const snapshot = JSON.stringify(data);
    loadedAt = Date.now();
    region.classList.remove("stale");
    warning.remove();
    if (snapshot !== drawn) keepingPlace(region, () => fill(region, draw(data)));
    drawn = snapshot;
  }

  function showFailure(error) {
    if (!drawn)
      return fill(region, h("div.bad", empty("alert", "This could not be loaded", error.message)));
    region.classList.add("stale");
    if (error.code === "unreachable") return warning.remove(); // The banner says so.
    region.prepend(fill(warning, `${error.message} This is from ${clock(loadedAt)}.`));
  }

  async function refresh() {
    const turn = ++latest;
    const isCurrent = () => turn === latest;
    clearTimeout(timer);
    try {
      const data = await load();
      if (isCurrent()) show(data);
      if (until(data)) return;
    } catch (error) {
      if (isCurrent()) showFailure(error);
      if (error.code === "not_found") return;
    }
    if (isCurrent()) timer = setTimeout(tick, seconds * 1000);
  }

  function tick() {
    if (!region.isConnected) return;
    if (document.hidden || isInUse(region)) timer = setTimeout(tick, 500);
    else refresh();
  }

  refresh();
  return Object.assign(region, { refresh });
}

/** A list that the server gives a page at a time, as { items, next }. */
export function paged({ load, draw }) {
  let items = [],
    cursor;
  const list = live({
    async load() {
      const page = await load(cursor);
      [items, cursor] = [[...items, ...page.items], page.next];
      return { items, cursor };
    },
    draw: () => [draw(items), cursor && h("div.row", button("Show more", list.refresh))],
    until: () => true,
  });
  return list;
}

/** Drawing again would swallow a click that has begun, or take the focus from under a question. */
const isInUse = (region) => region.matches(":active") || document.querySelector("dialog[open]");

function keepingPlace(region, redraw) {
  const controls = () => [...region.querySelectorAll(CONTROLS)];
  const tables = () => [...region.querySelectorAll(".table")];
  const before = controls(),
    focused = before.indexOf(document.activeElement);
  const scrolled = tables().map((table) => table.scrollLeft);
  redraw();
  const after = controls();
  // With other controls than before, the same place might hold another row's button.
  if (after.length === before.length) after[focused]?.focus({ preventScroll: true });
  tables().forEach((table, at) => (table.scrollLeft = scrolled[at] ?? 0));
}
