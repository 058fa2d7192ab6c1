// The frame around the pages, and the choice of page by the address's fragment.

import { connection, may } from "./api.js";
import { fill, h } from "./dom.js";
import { clock, words } from "./format.js";
import { t } from "./ko/shell.js";
import { audit } from "./pages/audit.js";
import { callers } from "./pages/callers/index.js";
import { campaign } from "./pages/campaign.js";
import { campaigns } from "./pages/campaigns.js";
import { deadLetters } from "./pages/dead-letters/index.js";
import { demo } from "./pages/demo/index.js";
import { holds } from "./pages/holds.js";
import { message } from "./pages/message.js";
import { overview } from "./pages/overview/index.js";
import { search } from "./pages/search.js";
import { suppressions } from "./pages/suppressions.js";
import { templates } from "./pages/templates/index.js";
import { testSend } from "./pages/test-send.js";
import { user } from "./pages/user.js";
import { weights } from "./pages/weights.js";
import { switchTheme } from "./theme.js";
import { button, languageButton } from "./ui/actions.js";
import { icon } from "./ui/icons.js";
import { brand, card, empty } from "./ui/parts.js";
import { fitToWall } from "./wall.js";

// A page takes { id, query, session } and gives its elements. Its section is offered only to a
// session that may call the route that it `needs`.
const SECTIONS = [
  { name: "overview", title: t("Overview"), needs: "GET /v1/stats", page: overview },
  {
    name: "messages",
    title: t("Messages"),
    needs: "GET /v1/messages",
    page: search,
    pageOfOne: message,
  },
  { name: "users", title: t("Users"), needs: "GET /v1/users/{user}", page: user },
  {
    name: "campaigns",
    title: t("Campaigns"),
    needs: "GET /v1/campaigns",
    page: campaigns,
    pageOfOne: campaign,
  },
  { name: "templates", title: t("Templates"), needs: "GET /v1/templates", page: templates },
  { name: "weights", title: t("Weights"), needs: "GET /v1/routes", page: weights },
  { name: "holds", title: t("Holds"), needs: "GET /v1/holds", page: holds },
  {
    name: "dead-letters",
    title: t("Dead letters"),
    needs: "GET /v1/dead-letters",
    page: deadLetters,
  },
  { name: "send", title: t("Test send"), needs: "POST /v1/messages", page: testSend },
  { name: "callers", title: t("Callers"), needs: "GET /v1/callers", page: callers },
  {
    name: "suppressions",
    title: t("Suppressions"),
    needs: "GET /v1/suppressions",
    page: suppressions,
  },
  { name: "audit", title: t("Audit log"), needs: "GET /v1/audit", page: audit },
  { name: "demo", title: t("Demo"), needs: "GET /v1/demo/vendors", page: demo },
];

export function shell(session, signedIn, signOut) {
  const main = h("main.stack", { tabindex: -1 });
  const offered = SECTIONS.filter(({ needs }) => may(needs));
  const links = offered.map(({ name, title }) => h("a", { href: `#/${name}` }, icon(name), title));

  function navigate() {
    const { section, id, query } = destination(offered[0]);
    for (const [at, link] of links.entries())
      link.ariaCurrent = offered[at] === section ? "page" : null;
    document.title = `${section.title} · Pabal`;
    fitToWall("wall" in query && main);
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    const page = offered.includes(section) ? (id && section.pageOfOne) || section.page : notAllowed;
    fill(main, page({ id, query, session }));
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  addEventListener("hashchange", navigate, { signal: signedIn });
  navigate();
  return h(
    "div.shell",
    h("button.skip", { onclick: () => main.focus() }, t("Skip to content")),
    h(
      "aside.sidebar",
      brand(),
      h("nav", { "aria-label": t("Pages") }, links),
      h(
        "footer",
        h(
          "p.muted",
          t("Signed in as {name}", { name: h("strong", session.name.replace(/^oidc:/, "")) }),
        ),
        session.roles.length > 0 && h("p.muted.roles", session.roles.map(words).join(", ")),
        languageButton(),
        button([icon("theme"), t("Theme")], switchTheme, "quiet"),
        button([icon("leave"), t("Sign out")], signOut, "quiet"),
      ),
    ),
    h("div.content", offlineBanner(signedIn), main),
  );
}

const notAllowed = () =>
  card(
    null,
    empty(
      "alert",
      t("This page is not open to you"),
      t("Ask an administrator for a role or a key that allows it."),
    ),
  );

function destination(home) {
  const [, name, id, query] = location.hash.match(/^#\/([\w-]+)(?:\/([\w-]+))?(?:\?(.*))?$/) ?? [];
  return {
    section: SECTIONS.find((section) => section.name === name) ?? home ?? SECTIONS[0],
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
        t("Pabal has not answered since {time}. What you see is out of date.", {
          time: clock(Date.now()),
        }),
      );
      banner.hidden = false;
    },
    { signal },
  );
  return banner;
}
