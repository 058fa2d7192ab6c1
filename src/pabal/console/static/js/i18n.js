// The console's language, and the translation of its texts. English is the source language.

import { COMMON } from "./ko/common.js";

const STORED_AS = "pabal-language";
const LANGUAGES = ["en", "ko"];
const languageOf = (tag) => tag?.split("-")[0].toLowerCase();

/** The person's own choice, or else the first of the browser's languages that the console has. */
export const language =
  [localStorage.getItem(STORED_AS), ...navigator.languages]
    .map(languageOf)
    .find((each) => LANGUAGES.includes(each)) ?? "en";

/** The locale of dates and numbers: the browser's own variant of the language, such as en-GB. */
export const locale = navigator.languages.find((tag) => languageOf(tag) === language) ?? language;

/** Remembers the other language and reloads, since modules translate some texts as they load. */
export function switchLanguage() {
  localStorage.setItem(STORED_AS, language === "ko" ? "en" : "ko");
  location.reload();
}

/**
 * Returns `t(text, values)` for a page, given its Korean texts by their English ones.
 *
 * `{name}` is replaced by `values.name`, and `{n|row|rows}` by a number with its English noun.
 * Numbers are formatted for the locale. If a value is an element, `t` returns a list of children.
 */
export const translator =
  (korean) =>
  (text, values = {}) => {
    const translated = (language === "ko" && (korean[text] ?? COMMON[text])) || text;
    const parts = translated
      .split(/\{(.+?)\}/)
      .map((part, at) => (at % 2 ? filledIn(part, values) : part));
    return parts.every((part) => typeof part === "string") ? parts.join("") : parts;
  };

function filledIn(placeholder, values) {
  const [name, singular, plural] = placeholder.split("|");
  const value = values[name] ?? "";
  if (typeof value !== "number") return value;
  const number = value.toLocaleString(locale);
  return singular ? `${number} ${value === 1 ? singular : plural}` : number;
}
