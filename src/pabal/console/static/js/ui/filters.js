import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { dateAndTime } from "../format.js";
import { form, submit } from "./form.js";

/** A form whose values go into the page's address, so that a result can be linked to. */
export function filters(page, query, verb, ...inputs) {
  function apply(values) {
    const address = withQuery(`#/${page}`, values);
    if (location.hash === address) dispatchEvent(new HashChangeEvent("hashchange"));
    else location.hash = address;
  }

  const clear = Object.keys(query).length > 0 && h("a.button", { href: `#/${page}` }, "Clear");
  const element = form(apply, h("div.fields.filters", inputs), submit(verb, clear));
  for (const control of element.elements) {
    const value = query[control.name];
    if (value) control.value = control.type === "datetime-local" ? dateAndTime(value).replace(" ", "T") : value;
  }
  return element;
}
