import { call, get, path } from "../api.js";
import { h } from "../dom.js";
import { count, joined } from "../format.js";
import { t } from "../ko/holds.js";
import { LANES } from "../names.js";
import { ask, button, toast } from "../ui/actions.js";
import { field, fields, form, submit } from "../ui/form.js";
import { live } from "../ui/live.js";
import {
  badge,
  card,
  empty,
  facts,
  figures,
  notice,
  pageHead,
  table,
  time,
  timeBy,
} from "../ui/parts.js";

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
          field(t("Note"), "note", { placeholder: t("Why it is held") }),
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
          [t("At its end"), impactSummary, "prose"],
          [t("Note"), (hold) => hold.note, "prose"],
          [t("Placed"), (hold) => timeBy(hold.placed_at, hold.placed_by)],
          [t("Ended"), (hold) => timeBy(hold.ended_at, hold.ended_by)],
        ],
        ended,
      ),
    ),
];

/** A count that is only a lower bound says so. */
const counted = (impact, n) => (impact.complete ? count(n) : t("at least {n}", { n }));

function impactSummary({ impact, state }) {
  if (!impact) return null;
  const isDiscarded = state === "discarded";
  return joined(
    t("{n} held", { n: counted(impact, impact.held) }),
    isDiscarded && impact.scheduled && t("{n} scheduled", { n: counted(impact, impact.scheduled) }),
    isDiscarded &&
      impact.campaigns.length &&
      t("{n|campaign|campaigns}", { n: impact.campaigns.length }),
  );
}

const releaseFacts = (impact) =>
  facts({
    [t("Go out now")]: h("strong", counted(impact, impact.held - impact.also_held)),
    [t("Stay under another hold")]:
      impact.also_held > 0 && h("strong", counted(impact, impact.also_held)),
    [t("Go out when due")]: impact.scheduled > 0 && h("strong", counted(impact, impact.scheduled)),
  });

const discardFacts = (impact) =>
  facts({
    [t("Held now")]: h("strong", counted(impact, impact.held)),
    [t("Scheduled for later")]: h("strong", counted(impact, impact.scheduled)),
  });

const campaignsOf = ({ campaigns }) =>
  campaigns.length > 0 &&
  table(
    [
      [t("Campaign"), ({ id, name }) => h("a", { href: `#/campaigns/${id}` }, name ?? id), "prose"],
      [t("Recipients not yet queued"), ({ unqueued }) => count(unqueued), "number"],
    ],
    campaigns,
  );

function report(hold, refresh) {
  /** Counts afresh before it asks, since the card may be seconds old. */
  const end = (action, question, factsOf, done) => async () => {
    const { impact, ended_at } = await get(path`v1/holds/${hold.id}`).catch(() => ({}));
    if (ended_at) {
      toast(t("This hold has already ended."), "warn");
      return refresh();
    }
    const detail = [
      h("p", question.detail),
      impact
        ? [factsOf(impact), campaignsOf(impact)]
        : notice("warn", t("Its figures cannot be counted just now.")),
    ];
    if (!(await ask({ ...question, detail }))) return;
    await call("POST", path`v1/holds/${hold.id}/${action}`);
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
    question: t("Discard everything that this hold covers?"),
    detail: t(
      "Unsent messages and campaigns with {scope} are cancelled for good, even those scheduled for later. New ones go out again.",
      { scope: scope(hold) },
    ),
    verb: t("Discard them"),
    danger: true,
  };
  const { impact } = hold;
  return card(
    [t("Messages with {scope}", { scope: scope(hold) }), badge("warn", hold.state)],
    h(
      "p.muted.text",
      t("Placed {time} by {name}", { time: time(hold.placed_at), name: hold.placed_by }),
      hold.note && `: ${hold.note}`,
    ),
    !impact && h("p.muted.text", t("Its figures cannot be counted just now.")),
    impact?.complete === false &&
      h("p.muted.text", t("Too many messages are waiting to count them all. There may be more.")),
    impact?.also_held > 0 &&
      h("p.muted.text", t("Another hold also stops {n} of them.", { n: impact.also_held })),
    h(
      "div.row.spread",
      figures(
        [t("Held now"), impact?.held, "warn"],
        [t("Scheduled for later"), impact?.scheduled],
        [t("Campaigns"), impact?.campaigns.length],
        [t("Got out in the hour before"), hold.sent_before],
        [t("Got out since"), hold.sent_since, "bad"],
      ),
      h(
        "div.row",
        button(t("Release"), end("release", release, releaseFacts, t("The hold is released."))),
        button(
          t("Discard"),
          end("discard", discard, discardFacts, t("The held messages are discarded.")),
          "danger",
        ),
      ),
    ),
  );
}
