import { fill, h } from "../dom.js";
import { inputTime } from "../format.js";
import { isRepeat, whileBusy } from "./actions.js";

export const MOMENT = { type: "datetime-local", step: 1 };

let fieldsMade = 0;

/** `onSubmit` gets the values that were filled in. What it throws is shown in the form. */
export function form(onSubmit, ...children) {
  const problem = h("p.notice.bad", { role: "alert", hidden: true });

  function explain(error) {
    fill(problem, error.message).hidden = false;
    const culprit = element.elements[error.field?.match(/^\w+/)?.[0]];
    culprit?.setAttribute("aria-invalid", "true");
    culprit?.closest("details")?.setAttribute("open", "");
    culprit?.focus();
  }

  function onsubmit(event) {
    event.preventDefault();
    problem.hidden = true;
    for (const control of element.elements) control.removeAttribute("aria-invalid");
    whileBusy(
      element.querySelector("[type=submit]"),
      () => onSubmit(valuesOf(element), element),
      explain,
    );
  }

  const element = h("form.stack", { onsubmit }, children, problem);
  return element;
}

function valuesOf(element) {
  const named = [...element.elements].filter((control) => control.name);
  const values = named.map((control) => [control.name, readValue(control)]);
  return Object.fromEntries(values.filter(([, value]) => value !== ""));
}

function readValue(control) {
  if (control.type === "checkbox") return control.checked;
  if (control.type === "file") return control.files[0];
  if (control.value === "" || control.type === "textarea") return control.value;
  if (control.type === "number") return control.valueAsNumber;
  if (control.type === "datetime-local") return new Date(control.value).toISOString();
  return control.value.trim();
}

/** With `options` (labels by value) it is a menu, and with `rows` a text area. */
export function field(label, name, { hint, options, value, ...attributes } = {}) {
  const id = `field-${++fieldsMade}`;
  const control = h(
    options ? "select" : attributes.rows ? "textarea" : "input",
    { id, name, "aria-describedby": hint && `${id}-hint`, ...attributes },
    Object.entries(options ?? {}).map(([value, text]) => h("option", { value }, text)),
  );
  if (value != null) control.value = value;
  return h(
    "div.field",
    h("label", { for: id }, label),
    control,
    hint && h("p.muted.small", { id: `${id}-hint` }, hint),
  );
}

export const fields = (...children) => h("div.fields", children);

export const checkbox = (label, name) =>
  h("label.check", h("input", { type: "checkbox", name }), label);

const ignoreRepeat = (click) => isRepeat(click) && click.preventDefault();

export const submit = (label, ...beside) =>
  h("div.row", h("button.primary", { type: "submit", onclick: ignoreRepeat }, label), beside);

/** Fields that are folded away until they are wanted. */
export const more = (title, ...children) => h("details", h("summary", title), fields(children));

/** Puts values into a form, and unfolds every field that gets one. */
export function prefilled(element, values) {
  for (const control of element.elements) {
    const value = values[control.name];
    if (!value) continue;
    control.value = control.type === MOMENT.type ? inputTime(value) : value;
    control.closest("details")?.setAttribute("open", "");
  }
  return element;
}
