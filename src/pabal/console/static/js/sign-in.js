import { get, session, withQuery } from "./api.js";
import { fill, h } from "./dom.js";
import { t } from "./ko/shell.js";
import { languageButton } from "./ui/actions.js";
import { checkbox, field, form, submit } from "./ui/form.js";
import { brand, notice } from "./ui/parts.js";

const REFUSALS = new Map(
  Object.entries({
    no_role: t(
      "Your account is in no group that may use the console. Ask an administrator to add you to one, then sign in again.",
    ),
    provider_refused: t("The identity provider did not let you in, or the sign-in was cancelled."),
    provider_failed: t(
      "The identity provider could not be used. Try again. The server's log has the cause.",
    ),
    sign_in_expired: t("That sign-in has expired, or began in another window. Try again."),
    store_unavailable: t("Pabal cannot record a session just now. Try again."),
  }),
);

export function signIn(onSignedIn, reason) {
  document.title = `${t("Sign in")} · Pabal`;
  const key = { type: "password", required: true, autofocus: true, autocomplete: "off" };
  const command = h("code", "pabal keys create NAME --scope admin");
  const refusal = takeRefusal();
  return h(
    "main.sign-in",
    h(
      "div.card",
      h("div.row.spread", brand(), languageButton()),
      h("h1", t("Sign in")),
      reason && notice("warn", reason),
      refusal && h("p.notice.bad", { role: "alert" }, refusal),
      singleSignOn(),
      form(
        async (values) => onSignedIn(await session("POST", values)),
        field(t("API key"), "key", { ...key, hint: t("Make one with {command}", { command }) }),
        checkbox(t("Stay signed in for 30 days"), "remember"),
        submit(t("Sign in")),
      ),
    ),
  );
}

/** Why the last sign-in through the identity provider failed. It is shown only once. */
function takeRefusal() {
  const code = new URLSearchParams(location.search).get("refused");
  history.replaceState(history.state, "", location.pathname + location.hash);
  return REFUSALS.get(code);
}

/** The link to the identity provider, once the server has said that there is one. */
function singleSignOn() {
  const region = h("div.stack.single-sign-on", { hidden: true });
  const href = withQuery("oidc-sign-in", { page: location.hash });
  get("sign-in-options").then(
    ({ oidc }) => {
      if (!oidc) return;
      const link = h("a.button.primary", { href }, t("Sign in with your company account"));
      fill(region, link, h("p.muted.small", t("Or use an API key."))).hidden = false;
      region.nextElementSibling.querySelector("[type=submit]").classList.remove("primary");
    },
    (error) => (fill(region, notice("warn", error.message)).hidden = false),
  );
  return region;
}
