import { call, get, path } from "../api.js";
import { h } from "../dom.js";
import { LANES } from "../names.js";
import { ask, askingButton, toast } from "../ui/actions.js";
import { field, fields, form, submit } from "../ui/form.js";
import { live } from "../ui/live.js";
import { badge, card, empty, figures, pageHead, table, time } from "../ui/parts.js";

const CONDITIONS = ["template", "caller", "campaign", "lane"];

export function holds() {
  const list = live({ load, draw: (all) => draw(all, list.refresh), seconds: 5 });

  async function place(values, element) {
    if (!scope(values)) throw new Error("Give a template, caller, campaign or lane.");
    const detail = `Messages with ${scope(values)} will wait until you release or discard them.`;
    if (!(await ask({ question: "Place this hold?", detail, verb: "Hold them", danger: true })))
      return;
    await call("POST", "v1/holds", values);
    element.reset();
    toast("The hold is in place.");
    await list.refresh();
  }

  return [
    pageHead(
      "Holds",
      "Stop new, queued and retrying messages within two seconds. Held messages still expire.",
    ),
    card(
      "Hold messages that meet every condition",
      form(
        place,
        fields(
          field("Template", "template"),
          field("Caller", "caller"),
          field("Campaign", "campaign"),
          field("Lane", "lane", { options: { "": "Any", ...LANES } }),
          field("Note", "note", { placeholder: "Why, for the next person" }),
        ),
        submit("Place hold"),
      ),
    ),
    list,
  ];
}

export const scope = (hold) =>
  CONDITIONS.filter((name) => hold[name])
    .map((name) => `${name} ${hold[name]}`)
    .join(" and ");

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
    card(null, empty("holds", "Nothing is held", "Every message goes out as it comes.")),
  ended.length > 0 &&
    card(
      "Ended",
      table(
        [
          ["Messages with", scope, "prose"],
          ["End", (hold) => badge("calm", hold.state)],
          ["Note", (hold) => hold.note, "prose"],
          ["Placed", (hold) => [time(hold.placed_at), " by ", hold.placed_by]],
          ["Ended", (hold) => [time(hold.ended_at), " by ", hold.ended_by]],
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
    question: "Release this hold?",
    detail: `Held messages with ${scope(hold)} go out, unless they have expired.`,
    verb: "Send them",
  };
  const discard = {
    question: "Discard what this hold caught?",
    detail: `Unsent messages with ${scope(hold)} are cancelled for good. Later ones go out again.`,
    verb: "Discard them",
    danger: true,
  };
  return card(
    [`Messages with ${scope(hold)}`, badge("warn", hold.state)],
    h(
      "p.muted.text",
      "Placed ",
      time(hold.placed_at),
      ` by ${hold.placed_by}`,
      hold.note && `: ${hold.note}`,
    ),
    hold.held === undefined && h("p.muted.text", "Its figures cannot be counted just now."),
    h(
      "div.row.spread",
      figures(
        ["Held now", hold.held, "warn"],
        ["Got out in the hour before", hold.sent_before],
        ["Got out since", hold.sent_since, "bad"],
      ),
      h(
        "div.row",
        askingButton("Release", release, end("release", "The hold is released.")),
        askingButton("Discard", discard, end("discard", "The held messages are discarded.")),
      ),
    ),
  );
}
