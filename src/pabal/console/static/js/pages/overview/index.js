import { withQuery } from "../../api.js";
import { h } from "../../dom.js";
import { duration } from "../../format.js";
import { t } from "../../ko/overview.js";
import { icon } from "../../ui/icons.js";
import { pageHead } from "../../ui/parts.js";
import { alerts } from "./alerts.js";
import { carriers } from "./carriers.js";
import { lanes } from "./lanes.js";
import { vendors } from "./vendors.js";

// `step` is the seconds that a point covers, and `pause` those between loads.
const RANGES = {
  "5m": { seconds: 300, step: 10, pause: 3 },
  "15m": { seconds: 900, step: 10, pause: 3 },
  "2h": { seconds: 7200, step: 60, pause: 5 },
  "24h": { seconds: 86_400, step: 600, pause: 10 },
};

export function overview({ query }) {
  const range = Object.hasOwn(RANGES, query.range) ? RANGES[query.range] : RANGES["15m"];
  const link = (change) => withQuery("#/overview", { ...query, ...change });
  const isWall = "wall" in query;
  const ranges = Object.entries(RANGES).map(([name, choice]) =>
    h(
      "a",
      { href: link({ range: name }), "aria-current": choice === range },
      duration(choice.seconds),
    ),
  );
  return [
    pageHead(
      isWall ? "Pabal" : t("Overview"),
      null,
      h("nav.ranges", { "aria-label": t("Time range") }, ranges),
      h(
        "a.button",
        { href: link({ wall: isWall ? null : "on" }) },
        icon("wall"),
        isWall ? t("Leave") : t("Wall screen"),
      ),
    ),
    alerts(),
    lanes(range),
    vendors(range),
    !isWall && carriers(),
  ];
}
