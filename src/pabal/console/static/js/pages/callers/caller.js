import { call, may, path, withQuery } from "../../api.js";
import { h } from "../../dom.js";
import { count, duration } from "../../format.js";
import { t } from "../../ko/callers.js";
import { CHANNELS } from "../../names.js";
import { ask, button, toast } from "../../ui/actions.js";
import { field } from "../../ui/form.js";
import { live } from "../../ui/live.js";
import { card, figures, laneName, pageHead, table } from "../../ui/parts.js";
import { budgetBar, isLive, isPerson, loadAccounts } from "./accounts.js";
import { keyForm, keyTable } from "./keys.js";

export function caller(name, session) {
  const account = live({
    load: async () => (await loadAccounts()).accountOf(name),
    draw: (found) => draw(found, account.refresh),
    seconds: 5,
  });
  return [
    pageHead(
      name,
      isPerson(name) && t("A person who signs in to the console, and has no key."),
      h("a.button", { href: withQuery("#/messages", { caller: name }) }, t("Messages")),
    ),
    account,
    may("POST /v1/keys") && !isPerson(name) && keyForm(session, account.refresh, name),
  ];
}

/** With no `amount`, the budget is removed. */
export async function setBudget(name, amount) {
  const address = path`v1/budgets/${name}`;
  await (amount == null ? call("DELETE", address) : call("PUT", address, { amount }));
  toast(amount == null ? t("The budget is removed.") : t("The budget is set."));
}

async function setShare(name, share) {
  await call("PUT", path`v1/callers/${name}/share`, { share });
  toast(t("The share is set."));
}

/** A button that asks for one number, and gives it to `save`, or null if it was left blank. */
const numberButton = (label, detail, save) =>
  button(label, async () => {
    if (!(await ask({ question: label, detail, verb: t("Save") }))) return;
    const { value, valueAsNumber } = detail.querySelector("input");
    await save(value ? valueAsNumber : null);
  });

function limitButtons({ name, budget, share, keys }, refresh) {
  const budgetField = field(t("Monthly budget"), "amount", {
    type: "number",
    min: 0,
    step: "any",
    value: budget,
    hint: t("Paid messages are refused once it is spent. Leave it blank for no limit."),
  });
  const shareField = field(t("Share"), "share", {
    type: "number",
    min: 1,
    max: 100,
    required: true,
    value: share,
    hint: t("Its turns for each turn of an ordinary caller, when a lane has a backlog."),
  });
  const saving = (set) => (number) => set(name, number).then(refresh);
  return [
    may("PUT /v1/budgets/{caller}") &&
      numberButton(t("Change budget"), budgetField, saving(setBudget)),
    may("PUT /v1/callers/{name}/share") &&
      keys.some(isLive) &&
      numberButton(t("Change share"), shareField, saving(setShare)),
  ];
}

const draw = (account, refresh) => [
  card(
    t("This month"),
    h(
      "div.row.spread",
      figures(
        [t("Sent"), account.sent],
        [t("Cost"), account.cost],
        [t("Budget"), account.budget],
        [t("Backlog"), account.backlog, "warn"],
        [t("Share"), account.share],
      ),
      h("div.row", limitButtons(account, refresh)),
    ),
    account.budget != null && budgetBar(account),
  ),
  h("div.split", card(t("Usage"), usageTable(account)), card(t("Lanes"), laneTable(account))),
  account.keys.length > 0 && card(t("Keys"), keyTable(account.keys, refresh)),
];

const usageTable = ({ usage }) =>
  usage.length
    ? table(
        [
          [t("Channel"), ({ channel }) => CHANNELS[channel]],
          [t("Vendor"), ({ provider }) => provider],
          [t("Sent"), (item) => count(item.count), "number"],
          [t("Cost"), ({ cost }) => count(cost), "number"],
        ],
        usage,
      )
    : h("p.muted", t("Nothing was sent this month."));

const laneTable = ({ lanes }) =>
  lanes.length
    ? table(
        [
          [t("Lane"), ({ lane }) => laneName(lane)],
          [t("Backlog"), ({ backlog }) => count(backlog), "number"],
          [
            t("Oldest"),
            ({ backlog, oldest_age }) => duration(backlog ? oldest_age : null),
            "number",
          ],
          [t("Sent in a minute"), ({ sent }) => count(sent), "number"],
          ["p99", ({ p99 }) => duration(p99), "number"],
        ],
        lanes,
      )
    : h("p.muted", t("Nothing is waiting, and nothing was sent in the last minute."));
