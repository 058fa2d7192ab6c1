// Joins what the API says about keys, load, usage and budgets into one account for each caller.

import { get } from "../../api.js";
import { h } from "../../dom.js";
import { count, sum } from "../../format.js";
import { t } from "../../ko/callers.js";
import { bar } from "../../ui/parts.js";

const NEARLY_SPENT = 0.8;

export const isLive = ({ revoked_at, expires_at }) =>
  !revoked_at && !(Date.parse(expires_at) < Date.now());

export const isPerson = (name) => name.startsWith("oidc:");

/** Gives this month's name, the callers' names, and `accountOf(name)`, which suits any name. */
export async function loadAccounts() {
  const [callers, keys, usage] = await Promise.all(
    ["v1/callers", "v1/keys", "v1/usage"].map((address) => get(address)),
  );
  const names = new Set([
    ...[...callers.items, ...keys.items].map(({ name }) => name),
    ...[...usage.items, ...usage.budgets].map(({ caller }) => caller),
  ]);

  function accountOf(name) {
    const { share = 1, lanes = [] } = callers.items.find((each) => each.name === name) ?? {};
    const used = usage.items.filter(({ caller }) => caller === name);
    return {
      name,
      share,
      lanes,
      usage: used,
      keys: keys.items.filter((key) => key.name === name),
      backlog: sum(lanes.map(({ backlog }) => backlog)),
      sent: sum(used.map((item) => item.count)),
      cost: sum(used.map((item) => item.cost)),
      budget: usage.budgets.find(({ caller }) => caller === name)?.budget,
    };
  }

  return { month: usage.month, names: [...names].sort(), accountOf };
}

export function budgetBar({ budget, cost }) {
  if (budget == null) return null;
  const tone = cost >= budget ? "bad" : cost >= budget * NEARLY_SPENT ? "warn" : "busy";
  return h(
    "div",
    h("p.small", t("{cost} of {budget}", { cost: count(cost), budget: count(budget) })),
    bar(t("Budget"), budget, [Math.min(cost, budget), tone]),
  );
}
