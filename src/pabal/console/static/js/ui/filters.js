import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { t } from "../ko/shell.js";
import { form, more, prefilled, submit } from "./form.js";

const ALWAYS_SHOWN = 4;

/** A form whose values go into the page's address, so that a result can be linked to. */
export function filters(page, query, verb, ...inputs) {
  function apply(values) {
    const address = withQuery(`#/${page}`, values);
    if (location.hash === address) dispatchEvent(new HashChangeEvent("hashchange"));
    else location.hash = address;
  }

  const clear = Object.keys(query).length > 0 && h("a.button", { href: `#/${page}` }, t("Clear"));
  const rest = inputs.splice(ALWAYS_SHOWN);
  const element = form(
    apply,
    h("div.fields", inputs, submit(verb, clear)),
    rest.length > 0 && more(t("More filters"), rest),
  );
  element.classList.add("filters");
  return prefilled(element, query);
}
