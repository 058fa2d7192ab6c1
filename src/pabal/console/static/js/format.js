// Numbers and times as people read them. Times are in the browser's zone.

export const NOTHING = "–";
const two = (number) => String(number).padStart(2, "0");
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const sum = (numbers) => numbers.reduce((total, number) => total + (number ?? 0), 0);
export const count = (number) => number?.toLocaleString("en") ?? NOTHING;
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (code) => code?.replaceAll("_", " ");
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

export function compact(number) {
  if (number == null) return NOTHING;
  if (number >= 10_000) return brief.format(number);
  return number.toLocaleString("en", {
    maximumFractionDigits: number < 1 ? 2 : number < 100 ? 1 : 0,
  });
}

/** Rounds down, so that only a clean record reads 100%. */
export const percent = (share) => `${Math.floor(share * 1000 + 1e-9) / 10}%`;

export function duration(seconds) {
  if (seconds == null) return NOTHING;
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172_800) return `${+(seconds / 3600).toFixed(1)} h`;
  return `${Math.round(seconds / 86_400)} d`;
}

export function clock(moment) {
  const date = new Date(moment);
  return [date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":");
}

export function dateAndTime(moment) {
  const date = new Date(moment);
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())} ${clock(date)}`;
}
