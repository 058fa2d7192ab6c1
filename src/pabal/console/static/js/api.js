// The line to the server. Addresses are relative, so that a proxy may add a prefix.

import { language } from "./i18n.js";
import { ERRORS } from "./ko/codes.js";
import { t } from "./ko/shell.js";

const PATIENCE_MS = 10_000;
// With these statuses the English detail names the field, limit or state at fault.
const SPECIFIC_STATUSES = [400, 403, 409, 413, 422, 429];
let csrfToken = "";
let allowedRoutes = new Set();
let clockSkew = 0;

/** The server's time, to within a second. A wall screen's own clock may be far out. */
export const now = () => Date.now() + clockSkew;

/** Says "reached", "unreachable" and "signed-out". */
export const connection = new EventTarget();

export class Problem extends Error {
  constructor({ code, detail, field }, status) {
    super(inWords(code, detail, status));
    Object.assign(this, { code, field, status });
  }

  /** Whether the request itself is at fault, so that repeating it cannot help. */
  get isPermanent() {
    return this.status >= 400 && this.status < 500 && ![408, 429].includes(this.status);
  }
}

function inWords(code, detail, status) {
  if (language !== "ko" || !Object.hasOwn(ERRORS, code)) return detail;
  return SPECIFIC_STATUSES.includes(status) ? `${ERRORS[code]} (${detail})` : ERRORS[code];
}

/** A template tag that keeps each value within its own segment of the path. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export function withQuery(address, query) {
  const given = Object.entries(query ?? {}).filter(([, value]) => value != null && value !== "");
  return given.length ? `${address}?${new URLSearchParams(given)}` : address;
}

export const get = (address, query) => call("GET", withQuery(address, query));

export async function call(method, address, body, headers = {}) {
  const isFile = body instanceof Blob;
  const response = await fetch(address, {
    method,
    body: isFile ? body : JSON.stringify(body),
    headers: {
      "Content-Type": isFile ? "application/octet-stream" : "application/json",
      "X-CSRF-Token": csrfToken,
      ...headers,
    },
    signal: method === "GET" ? AbortSignal.timeout(PATIENCE_MS) : null,
  }).catch(unreachable);
  // Anything but JSON comes from a proxy that stands before a missing server.
  const answer = response.status === 204 ? null : await response.json().catch(unreachable);
  clockSkew = Date.parse(response.headers.get("Date")) - Date.now() || 0;
  connection.dispatchEvent(new Event("reached"));
  if (response.ok) return answer;
  throw problemOf(answer, response);
}

/** Fetches a file as { name, content }. A refusal is thrown as a `Problem`, as in `call`. */
export async function getFile(address) {
  const response = await fetch(address).catch(unreachable);
  if (!response.ok) throw problemOf(await response.json().catch(unreachable), response);
  const name = response.headers.get("Content-Disposition")?.match(/filename=.([\w.-]+)/)?.[1];
  return { name, content: await response.blob().catch(unreachable) };
}

function problemOf(answer, { status }) {
  if (answer.code === "signed_out") connection.dispatchEvent(new Event("signed-out"));
  return new Problem(answer, status);
}

/** Reads, opens or closes the session. Gives null when nobody is signed in. */
export async function session(method, body) {
  const current = await call(method, "session", body);
  csrfToken = current?.csrf_token ?? "";
  allowedRoutes = new Set(current?.routes);
  return current;
}

/** Whether the session may call a route, named as in console/access.py. The server enforces it. */
export const may = (route) => allowedRoutes.has(route);

function unreachable() {
  connection.dispatchEvent(new Event("unreachable"));
  throw new Problem({ code: "unreachable", detail: t("Pabal is not answering.") });
}
