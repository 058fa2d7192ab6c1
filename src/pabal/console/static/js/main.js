import { connection, session } from "./api.js";
import { fill } from "./dom.js";
import { language } from "./i18n.js";
import { t } from "./ko/shell.js";
import { shell } from "./shell.js";
import { signIn } from "./sign-in.js";
import { applyTheme } from "./theme.js";
import { empty } from "./ui/parts.js";

const app = document.getElementById("app");
let signedIn = null;

function show(current, reason) {
  signedIn?.abort();
  fill(document.getElementById("toasts"));
  signedIn = current && new AbortController();
  fill(app, current ? shell(current, signedIn.signal, signOut) : signIn(show, reason));
  app.querySelector("[autofocus]")?.focus();
}

async function signOut() {
  let reason;
  try {
    await session("DELETE");
  } catch (error) {
    // The server has cleared the cookie, but could not record the sign-out.
    if (error.code !== "store_unavailable") throw error;
    reason = t(
      "This browser is signed out, but the database cannot record that yet. If a key's cookie may have been copied, revoke the key.",
    );
  }
  // The address may hold a search for a customer, which the next person must not see.
  history.replaceState(null, "", location.pathname);
  show(null, reason);
}

async function start() {
  try {
    show(await session("GET"));
  } catch (error) {
    fill(app, empty("alert", error.message, t("Trying again.")));
    setTimeout(start, 2000);
  }
}

connection.addEventListener("signed-out", () => {
  if (signedIn) show(null, t("The session has ended, or its key was revoked."));
});
document.documentElement.lang = language;
applyTheme();
start();
