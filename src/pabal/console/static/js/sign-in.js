import { session } from "./api.js";
import { h } from "./dom.js";
import { checkbox, field, form, submit } from "./ui/form.js";
import { brand, notice } from "./ui/parts.js";

export function signIn(onSignedIn, reason) {
  document.title = "Sign in · Pabal";
  const key = { type: "password", required: true, autofocus: true, autocomplete: "off" };
  const hint = ["Make one with ", h("code", "pabal keys create NAME --scope admin")];
  return h(
    "main.sign-in",
    h(
      "div.card",
      brand(),
      h("h1", "Sign in"),
      reason && notice("warn", reason),
      form(
        async (values) => onSignedIn(await session("POST", values)),
        field("Admin API key", "key", { ...key, hint }),
        checkbox("Stay signed in for 30 days", "remember"),
        submit("Sign in"),
      ),
    ),
  );
}
