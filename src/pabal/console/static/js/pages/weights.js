import { call, get, path } from "../api.js";
import { fill, h } from "../dom.js";
import { count, percent, sum } from "../format.js";
import { CARRIERS, CHANNELS } from "../names.js";
import { ask, askingButton, button, toast } from "../ui/actions.js";
import { field, fields, form, submit } from "../ui/form.js";
import { live } from "../ui/live.js";
import { bar, card, empty, notice, pageHead, table, time } from "../ui/parts.js";

export function weights() {
  // Editors stand outside the live part, so that a refresh never takes away what was typed.
  const editing = h("div", { hidden: true });
  const close = () => (fill(editing).hidden = true);
  const edit = (route) => {
    fill(editing, editor(route, change, close)).hidden = false;
    editing.querySelector("input").focus();
  };

  async function change(method, { channel }, body) {
    await call(method, path`v1/routes/${channel}`, body);
    close();
    toast("Every process follows within two seconds.");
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
              "No vendors to choose between",
              "Weights apply to SMS, AlimTalk and email.",
            ),
          ),
  });
  return [
    pageHead("Weights", "How each channel's traffic is shared among its vendors."),
    editing,
    routes,
  ];
}

const avoidance = ({ provider, carrier }) =>
  `Receipts moved ${CARRIERS[carrier] ? `${CARRIERS[carrier]} numbers` : "numbers of unknown carrier"} off ${provider}`;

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

function routeCard(route, edit, change) {
  const whole = total(route.weights),
    name = CHANNELS[route.channel];
  const reset = {
    question: `Reset ${name}?`,
    detail: "The weights in the settings file take over.",
    verb: "Reset them",
  };
  const actions = h(
    "div.row",
    route.changes[0]?.weights && askingButton("Reset", reset, () => change("DELETE", route)),
    button(`Change ${name}`, () => edit(route)),
  );
  return card(
    [name, actions],
    route.avoided.map((avoided) =>
      notice("warn", avoidance(avoided), " at ", time(avoided.since), "."),
    ),
    table(
      [
        ["Vendor", ([provider]) => h("strong", provider)],
        [
          "Share",
          ([provider, weight]) => bar(`Share of ${provider}`, whole, [weight, "busy"]),
          "prose",
        ],
        ["", ([, weight]) => percent(weight / (whole || 1)), "number"],
        ["Weight", ([, weight]) => count(weight), "number"],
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
            ["Changed", (made) => time(made.changed_at)],
            ["By", (made) => made.changed_by],
            [
              "To",
              (made) => (made.weights ? described(made.weights) : "the settings file"),
              "prose",
            ],
          ],
          route.changes,
        )
      : h("p.muted.small", "As in the settings file."),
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
        field(`${provider} for ${CARRIERS[carrier]}`, `${carrier}:${provider}`, {
          ...number,
          value: route.carriers[carrier] && (route.carriers[carrier][provider] ?? 0),
          placeholder: "The same",
        }),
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
      danger && notice("bad", "Where every weight is zero, nothing is sent."),
    ];
    const question = {
      question: `Change the weights of ${name}?`,
      detail,
      verb: "Change them",
      danger,
    };
    if (await ask(question)) await change("PUT", route, body);
  }

  return card(
    `Change ${name}`,
    form(save, providers.map(inputs), submit("Save", button("Close", close))),
  );
}
