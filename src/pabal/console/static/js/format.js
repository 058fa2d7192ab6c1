// Numbers, times and the API's codes as people read them. Times are in the browser's zone.

import { language, locale } from "./i18n.js";
import { CODES } from "./ko/codes.js";
import { t } from "./ko/shell.js";

export const NOTHING = "–";
const two = (number) => String(number).padStart(2, "0");
const brief = new Intl.NumberFormat(locale, { notation: "compact", maximumSignificantDigits: 3 });
const day = new Intl.DateTimeFormat(locale, { dateStyle: "medium" });

export const sum = (numbers) => numbers.reduce((total, number) => total + (number ?? 0), 0);
export const count = (number) => number?.toLocaleString(locale) ?? NOTHING;
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

/** A status, state, reason or other code of the API, in words. An unknown one stays in English. */
export const words = (code) =>
  language === "ko" && Object.hasOwn(CODES, code) ? CODES[code] : code?.replaceAll("_", " ");

export function compact(number) {
  if (number == null) return NOTHING;
  if (number >= 10_000) return brief.format(number);
  return number.toLocaleString(locale, {
    maximumFractionDigits: number < 1 ? 2 : number < 100 ? 1 : 0,
  });
}

/** Rounds down, so that only a clean record reads 100%. */
export const percent = (share) => `${Math.floor(share * 1000 + 1e-9) / 10}%`;

export function duration(seconds) {
  if (seconds == null) return NOTHING;
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return t("{n} s", { n: +seconds.toFixed(seconds < 10 ? 1 : 0) });
  if (seconds < 5400) return t("{n} min", { n: Math.round(seconds / 60) });
  if (seconds < 172_800) return t("{n} h", { n: +(seconds / 3600).toFixed(1) });
  return t("{n} d", { n: Math.round(seconds / 86_400) });
}

/** The time of day on a 24-hour clock, in both languages, as logs have it. */
export function clock(moment) {
  const date = new Date(moment);
  return [date.getHours(), date.getMinutes(), date.getSeconds()].map(two).join(":");
}

export const dateAndTime = (moment) => `${day.format(new Date(moment))} ${clock(moment)}`;

/** A moment as the value of a `datetime-local` input. */
export function inputTime(moment) {
  const date = new Date(moment);
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())}T${clock(date)}`;
}
