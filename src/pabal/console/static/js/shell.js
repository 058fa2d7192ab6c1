// The frame around the pages, and the choice of page by the address's fragment.

import { connection } from "./api.js";
import { fill, h } from "./dom.js";
import { clock } from "./format.js";
import { audit } from "./pages/audit.js";
import { campaign } from "./pages/campaign.js";
import { campaigns } from "./pages/campaigns.js";
import { deadLetters } from "./pages/dead-letters/index.js";
import { holds } from "./pages/holds.js";
import { message } from "./pages/message.js";
import { overview } from "./pages/overview/index.js";
import { search } from "./pages/search.js";
import { testSend } from "./pages/test-send.js";
import { weights } from "./pages/weights.js";
import { switchTheme } from "./theme.js";
import { button } from "./ui/actions.js";
import { icon } from "./ui/icons.js";
import { brand } from "./ui/parts.js";
import { fitToWall } from "./wall.js";

// A page takes { id, query, session } and gives its elements.
const SECTIONS = [
  { name: "overview", title: "Overview", page: overview },
  { name: "messages", title: "Messages", page: search, pageOfOne: message },
  { name: "campaigns", title: "Campaigns", page: campaigns, pageOfOne: campaign },
  { name: "weights", title: "Weights", page: weights },
  { name: "holds", title: "Holds", page: holds },
  { name: "dead-letters", title: "Dead letters", page: deadLetters },
  { name: "send", title: "Test send", page: testSend },
  { name: "audit", title: "Audit log", page: audit },
];

export function shell(session, signedIn, signOut) {
  const main = h("main.stack", { tabindex: -1 });
  const links = SECTIONS.map(({ name, title }) => h("a", { href: `#/${name}` }, icon(name), title));

  function navigate() {
    const { section, id, query } = destination();
    links.forEach((link, at) => (link.ariaCurrent = SECTIONS[at] === section ? "page" : null));
    document.title = `${section.title} · Pabal`;
    fitToWall("wall" in query && main);
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    const page = (id && section.pageOfOne) || section.page;
    fill(main, page({ id, query, session }));
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  addEventListener("hashchange", navigate, { signal: signedIn });
  navigate();
  return h(
    "div.shell",
    h("button.skip", { onclick: () => main.focus() }, "Skip to content"),
    h(
      "aside.sidebar",
      brand(),
      h("nav", { "aria-label": "Pages" }, links),
      h(
        "footer",
        h("p.muted", "Signed in as ", h("strong", session.name)),
        button([icon("theme"), "Theme"], switchTheme, "quiet"),
        button([icon("leave"), "Sign out"], signOut, "quiet"),
      ),
    ),
    h("div.content", offlineBanner(signedIn), main),
  );
}

function destination() {
  const [, name, id, query] = location.hash.match(/^#\/([\w-]+)(?:\/([\w-]+))?(?:\?(.*))?$/) ?? [];
  return {
    section: SECTIONS.find((section) => section.name === name) ?? SECTIONS[0],
    id,
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

function offlineBanner(signal) {
  const banner = h("p.offline", { role: "alert", hidden: true });
  connection.addEventListener("reached", () => (banner.hidden = true), { signal });
  connection.addEventListener(
    "unreachable",
    () => {
      if (!banner.hidden) return;
      fill(
        banner,
        `Pabal has not answered since ${clock(Date.now())}. What you see is out of date.`,
      );
      banner.hidden = false;
    },
    { signal },
  );
  return banner;
}
