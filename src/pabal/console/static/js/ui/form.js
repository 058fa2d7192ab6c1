import { fill, h } from "../dom.js";
import { whileBusy } from "./actions.js";

export const MOMENT = { type: "datetime-local", step: 1 };

let fieldsMade = 0;

/** `onSubmit` gets the values that were filled in. What it throws is shown in the form. */
export function form(onSubmit, ...children) {
  const problem = h("p.notice.bad", { role: "alert", hidden: true });

  function explain(error) {
    fill(problem, error.message).hidden = false;
    const culprit = element.elements[error.field?.match(/^\w+/)?.[0]];
    culprit?.setAttribute("aria-invalid", "true");
    culprit?.focus();
  }

  function onsubmit(event) {
    event.preventDefault();
    problem.hidden = true;
    for (const control of element.elements) control.removeAttribute("aria-invalid");
    whileBusy(element.querySelector("[type=submit]"), () => onSubmit(valuesOf(element), element), explain);
  }

  const element = h("form.stack", { onsubmit }, children, problem);
  return element;
}

export function valuesOf(element) {
  const named = [...element.elements].filter((control) => control.name && !control.closest("[hidden]"));
  const values = named.map((control) => [control.name, valueOf(control)]);
  return Object.fromEntries(values.filter(([, value]) => value !== ""));
}

function valueOf(control) {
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
  const control = h(options ? "select" : attributes.rows ? "textarea" : "input",
    { id, name, "aria-describedby": hint && `${id}-hint`, ...attributes },
    Object.entries(options ?? {}).map(([value, text]) => h("option", { value }, text)));
  if (value != null) control.value = value;
  return h("div.field",
    h("label", { for: id }, label),
    control,
    hint && h("p.muted.small", { id: `${id}-hint` }, hint));
}

export const fields = (...children) => h("div.fields", children);

export const checkbox = (label, name) =>
  h("label.check", h("input", { type: "checkbox", name }), label);

export const submit = (label, ...beside) =>
  h("div.row", h("button.primary", { type: "submit" }, label), beside);
