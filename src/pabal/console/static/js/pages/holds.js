import { call, get, path } from "../api.js";
import { h } from "../dom.js";
import { t } from "../ko/holds.js";
import { LANES } from "../names.js";
import { ask, askingButton, toast } from "../ui/actions.js";
import { field, fields, form, submit } from "../ui/form.js";
import { live } from "../ui/live.js";
import { badge, card, empty, figures, pageHead, table, time, timeBy } from "../ui/parts.js";

export function holds() {
  const list = live({ load, draw: (all) => draw(all, list.refresh), seconds: 5 });

  async function place(values, element) {
    if (!scope(values)) throw new Error(t("Give a template, caller, campaign or lane."));
    const detail = t("Messages with {scope} will wait until you release or discard them.", {
      scope: scope(values),
    });
    if (
      !(await ask({ question: t("Place this hold?"), detail, verb: t("Hold them"), danger: true }))
    )
      return;
    await call("POST", "v1/holds", values);
    element.reset();
    toast(t("The hold is in place."));
    await list.refresh();
  }

  return [
    pageHead(
      t("Holds"),
      t("Stop new, queued and retrying messages within two seconds. Held messages still expire."),
    ),
    card(
      t("Hold messages that meet every condition"),
      form(
        place,
        fields(
          field(t("Template"), "template"),
          callerField(),
          field(t("Campaign"), "campaign"),
          field(t("Lane"), "lane", { options: { "": t("Any"), ...LANES } }),
          field(t("Note"), "note", { placeholder: t("Why, for the next person") }),
        ),
        submit(t("Place hold")),
      ),
    ),
    list,
  ];
}

/** A menu of the callers. If they cannot be listed, a name can be typed: a hold must not wait. */
function callerField() {
  const menu = field(t("Caller"), "caller", { options: { "": t("Any") } });
  // Keys include revoked ones, whose scheduled messages still go out. Callers include people.
  Promise.all([get("v1/keys"), get("v1/callers")]).then(
    (lists) => {
      const names = new Set(lists.flatMap(({ items }) => items.map(({ name }) => name)));
      const options = [...names].sort().map((name) => h("option", { value: name }, name));
      menu.querySelector("select").append(...options);
    },
    () => menu.replaceWith(field(t("Caller"), "caller")),
  );
  return menu;
}

export const scope = ({ template, caller, campaign, lane }) =>
  [
    template && t("template {template}", { template }),
    caller && t("caller {caller}", { caller }),
    campaign && t("campaign {campaign}", { campaign }),
    lane && t("lane {lane}", { lane: LANES[lane].toLowerCase() }),
  ]
    .filter(Boolean)
    .join(t(" and "));

async function load() {
  const { items } = await get("v1/holds");
  // Counting can fail just when a hold must be ended, and ending it needs no figures.
  const reports = items
    .filter((hold) => !hold.ended_at)
    .map((hold) => get(path`v1/holds/${hold.id}`).catch(() => hold));
  return { holding: await Promise.all(reports), ended: items.filter((hold) => hold.ended_at) };
}

const draw = ({ holding, ended }, refresh) => [
  holding.map((hold) => report(hold, refresh)),
  !holding.length &&
    card(null, empty("holds", t("Nothing is held"), t("Every message goes out as it comes."))),
  ended.length > 0 &&
    card(
      t("Ended"),
      table(
        [
          [t("Messages with"), scope, "prose"],
          [t("End"), (hold) => badge("calm", hold.state)],
          [t("Note"), (hold) => hold.note, "prose"],
          [t("Placed"), (hold) => timeBy(hold.placed_at, hold.placed_by)],
          [t("Ended"), (hold) => timeBy(hold.ended_at, hold.ended_by)],
        ],
        ended,
      ),
    ),
];

function report(hold, refresh) {
  const end = (verb, done) => async () => {
    await call("POST", path`v1/holds/${hold.id}/${verb}`);
    toast(done);
    await refresh();
  };
  const release = {
    question: t("Release this hold?"),
    detail: t("Held messages with {scope} go out, unless they have expired.", {
      scope: scope(hold),
    }),
    verb: t("Send them"),
  };
  const discard = {
    question: t("Discard what this hold caught?"),
    detail: t("Unsent messages with {scope} are cancelled for good. Later ones go out again.", {
      scope: scope(hold),
    }),
    verb: t("Discard them"),
    danger: true,
  };
  return card(
    [t("Messages with {scope}", { scope: scope(hold) }), badge("warn", hold.state)],
    h(
      "p.muted.text",
      t("Placed {time} by {name}", { time: time(hold.placed_at), name: hold.placed_by }),
      hold.note && `: ${hold.note}`,
    ),
    hold.held === undefined && h("p.muted.text", t("Its figures cannot be counted just now.")),
    h(
      "div.row.spread",
      figures(
        [t("Held now"), hold.held, "warn"],
        [t("Got out in the hour before"), hold.sent_before],
        [t("Got out since"), hold.sent_since, "bad"],
      ),
      h(
        "div.row",
        askingButton(t("Release"), release, end("release", t("The hold is released."))),
        askingButton(t("Discard"), discard, end("discard", t("The held messages are discarded."))),
      ),
    ),
  );
}
