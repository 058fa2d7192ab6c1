import { call, Problem } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../ko/test-send.js";
import { appsOf, channelsOf, LANES, RECIPIENT_KINDS } from "../names.js";
import { ask } from "../ui/actions.js";
import { checkbox, field, fields, form, submit } from "../ui/form.js";
import { card, empty, pageHead } from "../ui/parts.js";
import { liveTimeline } from "./timeline.js";

const KINDS_BY_SHAPE = { phone: /^(\+\d|01\d)[\d ().-]{7,}$/, email: /^[^@\s]+@[^@\s]+\.\w+$/ };

export function testSend({ session }) {
  const result = h(
    "div",
    card(null, empty("send", t("Nothing sent yet"), t("The message's timeline will appear here."))),
  );
  const channels = channelsOf(session);
  // By request. One that got no answer keeps its idempotency key, so a repeat cannot send twice.
  const keys = new Map();
  let lastSent,
    isKindChosen = false;

  async function post({ kind, to, variables, fallback, ...rest }, asText) {
    const request = {
      ...rest,
      to: [{ [kind]: to }],
      variables: variables && byName(variables),
      fallback: fallback && [fallback],
    };
    if (!keys.has(asText)) keys.set(asText, crypto.getRandomValues(new Uint32Array(4)).join("-"));
    const { ids } = await call("POST", "v1/messages", request, {
      "Idempotency-Key": keys.get(asText),
    });
    keys.delete(asText);
    return ids[0];
  }

  async function send(values) {
    const asText = JSON.stringify(values);
    const again = {
      question: t("Send the same message again?"),
      detail: t("The recipient will get it a second time."),
      verb: t("Send again"),
    };
    if (asText === lastSent && !(await ask(again))) return;
    lastSent = undefined;
    const id = await post(values, asText).catch((error) => {
      fill(result, failure(error));
      throw error;
    });
    lastSent = asText;
    const link = h("a", { href: `#/messages/${id}` }, t("Open this message"));
    fill(
      result,
      liveTimeline(id, (_, timeline) => [timeline, link]),
    );
  }

  /** Sets "Send to" from what is typed, until the person chooses it themselves. */
  function followRecipient({ target: { form, value } }) {
    const [kind] =
      Object.entries(KINDS_BY_SHAPE).find(([, shape]) => shape.test(value.trim())) ?? [];
    if (!isKindChosen) form.elements.kind.value = kind ?? "user";
  }

  function keepKind() {
    isKindChosen = true;
  }

  return [
    pageHead(t("Test send"), t("One real message, through the same path as any other.")),
    h(
      "div.split",
      card(
        null,
        form(
          send,
          fields(
            field(t("Channel"), "channel", { options: channels }),
            field(t("Lane"), "lane", { options: LANES }),
            field(t("App"), "app", { options: appsOf(session) }),
          ),
          fields(
            field(t("Send to"), "kind", { options: RECIPIENT_KINDS, onchange: keepKind }),
            field(t("Recipient"), "to", { required: true, oninput: followRecipient }),
          ),
          field(t("Title"), "title"),
          field(t("Body"), "body", { rows: 3 }),
          fields(
            field(t("Template"), "template", { hint: t("In place of a title and body.") }),
            field(t("Fallback"), "fallback", { options: { "": t("None"), ...channels } }),
          ),
          field(t("Variables"), "variables", { rows: 2, hint: t("One name=value on each line.") }),
          checkbox(t("Keep the content in history"), "keep_content"),
          submit(t("Send")),
        ),
      ),
      result,
    ),
  ];
}

function failure(error) {
  const isUnknown = error instanceof Problem && !(error.status < 500);
  return card(
    null,
    isUnknown
      ? empty(
          "alert",
          t("It may have been sent"),
          t("Press Send again to find out. It will not be sent twice."),
        )
      : empty("alert", t("Not sent"), t("The form says why.")),
  );
}

function byName(lines) {
  const pairs = lines
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => {
      const [, name, value] = line.match(/^([^=]+)=(.*)$/) ?? [];
      if (!name)
        throw Object.assign(new Error(t("“{line}” is not name=value.", { line })), {
          field: "variables",
        });
      return [name.trim(), value];
    });
  return Object.fromEntries(pairs);
}
