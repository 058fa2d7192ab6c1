import { get, now } from "../../api.js";

const HISTORY_LAG_MS = 1500;

/** Statistics, with `times`: the start of each step that is over. The next is still filling. */
export async function stats({ seconds, step }, by) {
  const since = new Date(now() - (seconds + step) * 1000).toISOString();
  const answer = await get("v1/stats", { since, step, by });
  const times = [],
    width = step * 1000;
  for (let at = Date.parse(answer.since); at + width <= now() - HISTORY_LAG_MS; at += width)
    times.push(at);
  return { ...answer, times };
}

/** For each step that is over, the point that `matches`, if there is one. */
export function series({ times, points }, matches) {
  const byTime = new Map(points.filter(matches).map((point) => [Date.parse(point.at), point]));
  return times.map((at) => [at, byTime.get(at)]);
}
