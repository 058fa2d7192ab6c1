import { connection, session } from "./api.js";
import { fill } from "./dom.js";
import { shell } from "./shell.js";
import { signIn } from "./sign-in.js";
import { applyTheme } from "./theme.js";
import { empty } from "./ui/parts.js";

const app = document.getElementById("app");
let signedIn = null;

function show(current, reason) {
  signedIn?.abort();
  signedIn = current && new AbortController();
  fill(app, current ? shell(current, signedIn.signal, signOut) : signIn(show, reason));
  app.querySelector("[autofocus]")?.focus();
}

async function signOut() {
  try {
    show(await session("DELETE"));
  } catch (error) {
    // The server has cleared the cookie, but could not record the sign-out.
    if (error.code !== "store_unavailable") throw error;
    show(null, error.message);
  }
}

async function start() {
  try {
    show(await session("GET"));
  } catch (error) {
    fill(app, empty("alert", error.message, "Trying again."));
    setTimeout(start, 2000);
  }
}

connection.addEventListener("signed-out", () => {
  if (signedIn) show(null, "The session has ended, or its key was revoked.");
});
applyTheme();
start();
