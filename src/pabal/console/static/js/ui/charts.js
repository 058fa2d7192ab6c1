// Charts are drawn in a box of 100 by 100 and stretched. Their labels are HTML, which is not.

import { fill, h, svg } from "../dom.js";
import { clock } from "../format.js";

const BOX = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" };

/** `points` are [time, value] in order of time. A null value breaks the line. */
export function lineChart(label, points, format, { least = 1, axis = false } = {}) {
  const top = roundedUp(Math.max(least, ...points.map(([, value]) => value ?? 0)));
  const from = points[0]?.[0],
    to = points.at(-1)?.[0];
  const x = (at) => (to > from ? ((at - from) / (to - from)) * 100 : 100);
  const runs = unbroken(points).map((run) =>
    run.map(([at, value]) => [x(at), 100 - (value / top) * 100]),
  );
  const cursor = svg("path.cursor"),
    readout = h("span.readout");

  function onpointermove(event) {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    const away = ([at]) => Math.abs(x(at) - ((event.clientX - left) / width) * 100);
    const [at, value] = points.reduce((best, point) => (away(point) < away(best) ? point : best));
    cursor.setAttribute("d", `M${x(at)} 0V100`);
    fill(readout, `${clock(at)} · ${format(value)}`);
  }

  function onpointerleave() {
    cursor.removeAttribute("d");
    fill(readout);
  }

  return h(
    "figure.chart",
    points.length > 0 && { onpointermove, onpointerleave },
    h("div.scale", readout, h("span", format(top))),
    svg(
      "svg",
      { ...BOX, "aria-label": label },
      svg("path.grid", { d: `M0 0H100M0 100H100${axis ? "M0 50H100" : ""}` }),
      runs.map((run) => [
        svg("path.area", { d: `M${run[0][0]} 100L${run.join(" ")}V100z` }),
        svg("path.line", { d: `M${run[0]}L${run.join(" ")}` }),
      ]),
      cursor,
    ),
    axis &&
      points.length > 0 &&
      h(
        "figcaption",
        [from, (from + to) / 2, to].map((at) => h("span", clock(at).slice(0, 5))),
      ),
  );
}

/** `pairs` are [good, bad], a column each. A single bad one is still tall enough to see. */
export function columnChart(label, pairs, top) {
  const width = 100 / pairs.length;
  const height = (number) => number && Math.max(12, (number / top) * 100);
  const column = (at, tall) => (tall ? `M${at * width} 100v${-tall}h${width * 0.72}V100z` : "");
  return svg(
    "svg.columns",
    { ...BOX, "aria-label": label },
    svg("path.calm", {
      d: pairs.map(([good, bad], at) => column(at, height(good + bad))).join(""),
    }),
    svg("path.bad", { d: pairs.map(([, bad], at) => column(at, height(bad))).join("") }),
  );
}

function roundedUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return [1, 1.5, 2, 3, 4, 6, 8, 10].find((step) => step * magnitude >= value) * magnitude;
}

function unbroken(points) {
  const runs = [[]];
  for (const point of points) {
    if (point[1] == null) runs.push([]);
    else runs.at(-1).push(point);
  }
  return runs.filter((run) => run.length);
}
