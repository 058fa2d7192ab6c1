import { call, may, path } from "../../api.js";
import { fill, h } from "../../dom.js";
import { joined } from "../../format.js";
import { t } from "../../ko/callers.js";
import { CHANNELS, LANES, readableAppsOf } from "../../names.js";
import { askingButton, toast } from "../../ui/actions.js";
import { checkbox, field, fields, form, more, submit } from "../../ui/form.js";
import { badge, card, notice, table, time } from "../../ui/parts.js";
import { isLive } from "./accounts.js";

const SCOPES = {
  send: t("Send messages"),
  users: t("Manage users and consent"),
  read: t("Read everything, without content"),
};

/** The secret stays on the page only until the next key is made, or the page is left. */
export function keyForm(session, refresh, caller) {
  const created = h("div.stack", { role: "status", hidden: true });

  async function create({ name, app, lane, rate, budget, test, ...ticked }, element) {
    const scopes = Object.keys(SCOPES).filter((scope) => ticked[scope]);
    if (!scopes.length) throw new Error(t("Tick at least one thing that the key may do."));
    const limits = { apps: app && [app], all_apps: !app, lanes: lane && [lane], rate, budget };
    const key = await call("POST", "v1/keys", { name, scopes, test, ...limits });
    element.reset();
    fill(
      created,
      notice("good", t("Copy the new key of {name} now. It is never shown again.", key)),
      h("code.text.secret", key.secret),
    ).hidden = false;
    await refresh();
  }

  const apps = readableAppsOf(session);
  const element = form(
    create,
    fields(
      field(t("Caller"), "name", { required: true, maxlength: 64 }),
      field(t("App"), "app", { options: { ...apps, "": t("Every app") } }),
    ),
    h(
      "div.stack.checks",
      Object.entries(SCOPES).map(([scope, label]) => checkbox(label, scope)),
      checkbox(t("Test key: its messages reach nobody"), "test"),
    ),
    more(
      t("Limits"),
      field(t("Lane"), "lane", { options: { "": t("Any"), ...LANES } }),
      field(t("Messages a second"), "rate", { type: "number", min: 0.001, step: "any" }),
      field(t("Budget"), "budget", { type: "number", min: 0, step: "any" }),
    ),
    submit(t("Create key")),
  );
  element.elements.send.defaultChecked = true;
  element.elements.name.defaultValue = caller ?? "";
  return card(t("New key"), element, created);
}

const listed = (names, labels = {}) => names?.map((name) => labels[name] ?? name).join(", ");

const limitsOf = (key) =>
  joined(
    key.test && t("Test key"),
    listed(key.channels, CHANNELS),
    listed(key.lanes, LANES),
    key.rate && t("{rate} a second", key),
    listed(key.countries),
    key.only_to && t("Only to {n|address|addresses}", { n: key.only_to.length }),
  ) || null;

function stateOf(key) {
  if (key.revoked_at) return badge("calm", t("Revoked"));
  if (!isLive(key)) return badge("calm", t("Expired"));
  if (!key.expires_at) return badge("good", t("In use"));
  return t("Expires {time}", { time: time(key.expires_at) });
}

function revokeButton({ id, name }, refresh) {
  const question = {
    question: t("Revoke the key {id} of {name}?", { id, name }),
    detail: t("Whatever uses it is refused within two seconds. This cannot be undone."),
    verb: t("Revoke it"),
    danger: true,
  };
  return askingButton(t("Revoke"), question, async () => {
    await call("DELETE", path`v1/keys/${id}`);
    toast(t("The key is revoked."));
    await refresh();
  });
}

export const keyTable = (keys, refresh) =>
  table(
    [
      [t("Key id"), ({ id }) => h("code", id)],
      [t("State"), stateOf],
      [t("Scopes"), ({ scopes }) => listed(scopes)],
      [t("App"), ({ apps }) => listed(apps) ?? t("Every app"), "prose"],
      [t("Limits"), limitsOf, "prose"],
      [t("Created"), ({ created_at }) => time(created_at)],
      [
        "",
        (key) => may("DELETE /v1/keys/{id}") && isLive(key) && revokeButton(key, refresh),
        "number",
      ],
    ],
    keys,
  );
