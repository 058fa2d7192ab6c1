// Parts of a page that come from the server: loading, kept fresh, and honest when they are not.

import { fill, h } from "../dom.js";
import { clock } from "../format.js";
import { t } from "../ko/shell.js";
import { button } from "./actions.js";
import { empty, notice } from "./parts.js";

const CONTROLS = "a, button, input, select, summary";

/**
 * Draws what `load` gives, and again every few seconds until it leaves the page or `until` holds.
 * After a failure it keeps the last answer, greyed, and goes on trying unless the request itself
 * was refused. `.refresh()` loads now.
 */
export function live({ load, draw, seconds = 3, until = () => false }) {
  const region = h("div.stack", h("div.loading", { role: "status", "aria-label": t("Loading") }));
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
      return fill(
        region,
        h("div.bad", empty("alert", t("This could not be loaded"), error.message)),
      );
    region.classList.add("stale");
    if (error.code === "unreachable") return warning.remove(); // The banner says so.
    region.prepend(
      fill(warning, `${error.message} ${t("This is from {time}.", { time: clock(loadedAt) })}`),
    );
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
      if (error.isPermanent) return;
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

/**
 * A list that the server gives a page at a time, as { items, next }.
 *
 * `draw` gets all the items so far, and the first page's whole answer. With `seconds`, the pages
 * are loaded again that often. The browser's history remembers how many there were, for Back.
 */
export function paged({ load, draw, seconds }) {
  let { pageCount = 1, scrolledTo } = history.state ?? {};
  let loaded = [];
  const remember = () => history.replaceState({ pageCount, scrolledTo: scrollY }, "");

  async function loadPages() {
    const pages = seconds ? [] : [...loaded];
    while (!pages.length || (pages.length < pageCount && pages.at(-1).next))
      pages.push(await load(pages.at(-1)?.next));
    loaded = pages;
    return pages;
  }

  function showMore() {
    pageCount = loaded.length + 1;
    remember();
    return list.refresh();
  }

  function drawPages(pages) {
    const top = scrolledTo;
    scrolledTo = undefined;
    if (top) requestAnimationFrame(() => scrollTo(0, top));
    return [
      draw(
        pages.flatMap((page) => page.items),
        pages[0],
      ),
      pages.at(-1).next && h("div.row", button(t("Show more"), showMore)),
    ];
  }

  const list = live({ load: loadPages, draw: drawPages, seconds, until: () => !seconds });
  list.addEventListener("click", remember);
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
  for (const [at, table] of tables().entries()) table.scrollLeft = scrolled[at] ?? 0;
}
