// Buttons that do something, the questions they ask first, and what they say afterwards.

import { h } from "../dom.js";
import { language, switchLanguage } from "../i18n.js";
import { t } from "../ko/shell.js";
import { icon } from "./icons.js";

const TOAST_MS = 8000;

export function toast(text, tone = "good") {
  const note = h(`p.${tone}`, text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

/** Runs `work` unless the control's last work is still running. The control keeps its focus. */
export async function whileBusy(control, work, onError) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    await work();
  } catch (error) {
    onError(error);
  } finally {
    control.ariaBusy = null;
  }
}

/** Whether this is the second click of a double click, which may land on a different button. */
export const isRepeat = (click) => click.detail > 1;

export function button(label, work, kind = "") {
  const onclick = (event) =>
    isRepeat(event) || whileBusy(control, work, (error) => toast(error.message, "bad"));
  const control = h(`button.${kind}`, { type: "button", onclick }, label);
  return control;
}

/** Names the other language in that language, so that someone who cannot read this one finds it. */
export function languageButton() {
  const [lang, name] = language === "ko" ? ["en", "English"] : ["ko", "한국어"];
  return button([icon("language"), h("span", { lang }, name)], switchLanguage, "quiet");
}

/**
 * Resolves to whether the person agreed. Enter and Escape both decline.
 * They can agree only once every input in `detail` is valid.
 */
export function ask({ question, detail, verb, danger = false }) {
  function agree(click) {
    if (isRepeat(click)) return;
    if ([...dialog.querySelectorAll("input")].every((input) => input.reportValidity()))
      dialog.close("yes");
  }

  const dialog = h(
    "dialog",
    { "aria-label": question },
    h(
      "div.stack",
      h("h2", question),
      h("div.stack.muted", [detail]),
      h(
        "footer.row",
        h(
          "button",
          { autofocus: true, onclick: (click) => isRepeat(click) || dialog.close() },
          t("Go back"),
        ),
        h(`button.primary.${danger ? "danger" : ""}`, { onclick: agree }, verb),
      ),
    ),
  );
  document.getElementById("app").append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/** A button that asks `question` first, and then does `work`. */
export const askingButton = (label, question, work, kind = question.danger ? "danger" : "") =>
  button(label, async () => (await ask(question)) && work(), kind);
