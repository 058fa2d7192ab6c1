import { svg } from "../dom.js";

const CIRCLE = "M3 12a9 9 0 1 0 18 0 9 9 0 1 0-18 0";
const OUTLINES = {
  overview: "M3 13h4l3-8 4 14 3-6h4",
  messages: "M4 11a7 7 0 1 0 14 0 7 7 0 1 0-14 0M16 16l5 5",
  campaigns: "M4 9v6h5l10 5V4L9 9zM8 15l1 5",
  weights: "M4 7h16M4 17h16M9 4v6M15 14v6",
  holds: `${CIRCLE}M10 9v6M14 9v6`,
  "dead-letters": "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 2.5h5L16 13h5",
  send: "M21 3L3 10l7.5 3.5L14 21zM21 3L10.5 13.5",
  audit: "M5 3h14v18H5zM9 8h6M9 12h6M9 16h3",
  users: "M8 8a4 4 0 1 0 8 0 4 4 0 1 0-8 0M4 21c0-8 16-8 16 0",
  templates: "M4 4h16v16H4zM4 9h16M10 9v11",
  callers: "M3 16a4 4 0 1 0 8 0 4 4 0 1 0-8 0M10 13l10-9M16 8l3 3",
  suppressions: `${CIRCLE}M6 6l12 12`,
  demo: "M9 3h6M10 3v6L4 20h16L14 9V3M7 15h10",
  theme: `${CIRCLE}M12 3v18M12 9l5-4M12 14l8-6M12 19l9-7`,
  language: `${CIRCLE}M3 12h18M12 3c-5 5-5 13 0 18 5-5 5-13 0-18`,
  leave: "M10 4H5v16h5M10 12h11M17 8l4 4-4 4",
  wall: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  download: "M12 4v11M8 11l4 4 4-4M5 20h14",
  alert: "M12 4L2.5 20h19zM12 10v4M12 17v.1",
  check: `${CIRCLE}M8 12.5l3 3 5-6`,
};

export const icon = (name) =>
  svg(
    "svg.icon",
    { viewBox: "0 0 24 24", "aria-hidden": true },
    svg("path", { d: OUTLINES[name] }),
  );
