import { call, get, path, withQuery } from "../api.js";
import { fill, h } from "../dom.js";
import { count, percent, sum } from "../format.js";
import { t } from "../ko/weights.js";
import { CARRIERS, CHANNELS } from "../names.js";
import { ask, askingButton, button, toast } from "../ui/actions.js";
import { field, fields, form, submit } from "../ui/form.js";
import { live } from "../ui/live.js";
import { bar, card, empty, facts, notice, pageHead, table, time } from "../ui/parts.js";
import { carrierReach } from "./overview/carriers.js";

export function weights() {
  // Editors stand outside the live part, so that a refresh never takes away what was typed.
  const editing = h("div", { hidden: true });
  const close = () => {
    fill(editing).hidden = true;
  };
  const edit = (route) => {
    fill(editing, editor(route, change, close)).hidden = false;
    editing.querySelector("input").focus();
  };

  async function change(method, route, body) {
    const { channel, version } = route;
    const address = path`v1/routes/${channel}`;
    try {
      await (body
        ? call(method, address, { ...body, version })
        : call(method, withQuery(address, { version })));
    } catch (error) {
      if (error.code !== "version_conflict") throw error;
      const current = await get(address);
      routes.refresh();
      if (await ask(overwriting(current, body))) await change(method, current, body);
      return;
    }
    close();
    toast(t("Every process follows within two seconds."));
    await routes.refresh();
  }

  const routes = live({
    load: () => get("v1/routes"),
    draw: ({ items }) =>
      items.length
        ? h(
            "div.split",
            items.map((route) => routeCard(route, edit, change)),
          )
        : card(
            null,
            empty(
              "weights",
              t("No vendors to choose between"),
              t("Weights apply to SMS, AlimTalk and email."),
            ),
          ),
  });
  return [
    pageHead(t("Weights"), t("How each channel's traffic is shared among its vendors.")),
    editing,
    routes,
  ];
}

const avoidance = ({ provider: vendor, carrier, since }) =>
  CARRIERS[carrier]
    ? t("Receipts moved {carrier} numbers off {vendor} at {time}.", {
        carrier: CARRIERS[carrier],
        vendor,
        time: time(since),
      })
    : t("Receipts moved numbers of unknown carrier off {vendor} at {time}.", {
        vendor,
        time: time(since),
      });

const total = (weights) => sum(Object.values(weights));
const listed = (weights) =>
  Object.entries(weights)
    .map(([name, weight]) => `${name} ${count(weight)}`)
    .join(", ");

const described = ({ weights, carriers = {} }) =>
  [
    listed(weights),
    ...Object.entries(carriers).map(([name, own]) => `${CARRIERS[name]}: ${listed(own)}`),
  ].join("; ");

const beforeAndAfter = (route, body) =>
  facts({
    [t("Now")]: described(route),
    [t("Afterwards")]: described(body ?? { weights: route.default_weights }),
  });

const overwriting = (current, body) => ({
  question: t("{name} changed these weights meanwhile", { name: current.changes[0].changed_by }),
  detail: [h("p", t("Your change has not been saved.")), beforeAndAfter(current, body)],
  verb: t("Replace their change"),
  danger: true,
});

function routeCard(route, edit, change) {
  const whole = total(route.weights),
    name = CHANNELS[route.channel];
  const reset = {
    question: t("Reset {name}?", { name }),
    detail: [h("p", t("The weights in the settings file take over.")), beforeAndAfter(route)],
    verb: t("Reset them"),
  };
  const actions = h(
    "div.row",
    route.changes[0]?.weights && askingButton(t("Reset"), reset, () => change("DELETE", route)),
    button(t("Change {name}", { name }), () => edit(route)),
  );
  return card(
    [name, actions],
    route.avoided.map((avoided) => notice("warn", avoidance(avoided))),
    table(
      [
        [t("Vendor"), ([provider]) => h("strong", provider)],
        [
          t("Share"),
          ([provider, weight]) =>
            bar(t("Share of {provider}", { provider }), whole, [weight, "busy"]),
        ],
        ["", ([, weight]) => percent(weight / (whole || 1)), "number"],
        [t("Weight"), ([, weight]) => count(weight), "number"],
        ...Object.entries(route.carriers).map(([carrier, own]) => [
          CARRIERS[carrier],
          ([provider]) => count(own[provider] ?? 0),
          "number",
        ]),
      ],
      Object.entries(route.weights),
    ),
    route.changes.length
      ? table(
          [
            [t("Changed"), (made) => time(made.changed_at)],
            [t("By"), (made) => made.changed_by],
            [
              t("To"),
              (made) => (made.weights ? described(made.weights) : t("the settings file")),
              "prose",
            ],
          ],
          route.changes,
        )
      : h("p.muted.small", t("As in the settings file.")),
  );
}

function editor(route, change, close) {
  const providers = Object.keys(route.weights),
    name = CHANNELS[route.channel];
  const carriers = route.channel === "sms" ? Object.keys(CARRIERS) : [];
  const number = { type: "number", min: 0, max: 1_000_000 };
  const inputs = (provider) =>
    fields(
      field(provider, `all:${provider}`, {
        ...number,
        required: true,
        value: route.weights[provider],
      }),
      carriers.map((carrier) =>
        field(
          t("{provider} for {carrier}", { provider, carrier: CARRIERS[carrier] }),
          `${carrier}:${provider}`,
          {
            ...number,
            value: route.carriers[carrier] && (route.carriers[carrier][provider] ?? 0),
            placeholder: t("The same"),
          },
        ),
      ),
    );

  async function save(values) {
    const column = (carrier) =>
      Object.fromEntries(
        providers.map((provider) => [
          provider,
          values[`${carrier}:${provider}`] ?? values[`all:${provider}`],
        ]),
      );
    const own = carriers.filter((carrier) =>
      providers.some((provider) => `${carrier}:${provider}` in values),
    );
    const body = {
      weights: column("all"),
      carriers: Object.fromEntries(own.map((carrier) => [carrier, column(carrier)])),
    };
    const danger = [body.weights, ...Object.values(body.carriers)].some((table) => !total(table));
    const detail = [
      h("p", described(body)),
      danger && notice("bad", t("Where every weight is zero, nothing is sent.")),
    ];
    const question = {
      question: t("Change the weights of {name}?", { name }),
      detail,
      verb: t("Change them"),
      danger,
    };
    if (await ask(question)) await change("PUT", route, body);
  }

  return card(
    t("Change {name}", { name }),
    form(
      save,
      providers.map(inputs),
      carriers.length > 0 && carrierReach(),
      submit(t("Save"), button(t("Close"), close)),
    ),
  );
}
