import { may, withQuery } from "../../api.js";
import { h } from "../../dom.js";
import { count } from "../../format.js";
import { t } from "../../ko/callers.js";
import { field, fields, form, submit } from "../../ui/form.js";
import { live } from "../../ui/live.js";
import { card, download, pageHead, table } from "../../ui/parts.js";
import { budgetBar, isLive, isPerson, loadAccounts } from "./accounts.js";
import { caller, setBudget } from "./caller.js";
import { keyForm } from "./keys.js";

export function callers({ query, session }) {
  if (query.name) return caller(query.name, session);
  async function load() {
    const { month, names, accountOf } = await loadAccounts();
    return { month, accounts: names.map(accountOf) };
  }
  const list = live({ load, draw, seconds: 5 });
  return [
    pageHead(
      t("Callers"),
      t("The services and people that send, with their keys, usage, budgets and backlogs."),
      download(t("Export usage"), "v1/usage/export"),
    ),
    list,
    may("POST /v1/keys") &&
      h("div.split", keyForm(session, list.refresh), personBudgetForm(list.refresh)),
  ];
}

const nameLink = ({ name }) => h("a", { href: withQuery("#/callers", { name }) }, name);

const draw = ({ month, accounts }) =>
  card(
    t("Usage in {month}", { month }),
    table(
      [
        [t("Caller"), nameLink],
        [
          t("Keys"),
          ({ name, keys }) => (isPerson(name) ? null : keys.filter(isLive).length),
          "number",
        ],
        [t("Sent"), ({ sent }) => count(sent), "number"],
        [t("Cost"), ({ cost }) => count(cost), "number"],
        [t("Budget"), budgetBar],
        [t("Backlog"), ({ backlog }) => count(backlog), "number"],
        [t("Share"), ({ share }) => share, "number"],
      ],
      accounts,
    ),
  );

/** A marketer has no key, and is not in the list before their first campaign. */
function personBudgetForm(refresh) {
  async function save({ person, amount }, element) {
    await setBudget(isPerson(person) ? person : `oidc:${person}`, amount);
    element.reset();
    await refresh();
  }
  return card(
    t("Give a person a budget"),
    h("p.muted", t("It limits what their campaigns from this console may cost in a month.")),
    form(
      save,
      fields(
        field(t("Person"), "person", {
          required: true,
          hint: t("Exactly as they sign in, usually an email address."),
        }),
        field(t("Their monthly budget"), "amount", {
          type: "number",
          min: 0,
          step: "any",
          required: true,
        }),
      ),
      submit(t("Set budget")),
    ),
  );
}
