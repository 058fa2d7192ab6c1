import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { t } from "../ko/test-send.js";
import { appsOf, channelsOf, LANES, RECIPIENT_KINDS } from "../names.js";
import { checkbox, field, fields, form, submit } from "../ui/form.js";
import { card, empty, pageHead } from "../ui/parts.js";
import { liveTimeline } from "./timeline.js";

export function testSend({ session }) {
  const result = h(
    "div",
    card(null, empty("send", t("Nothing sent yet"), t("The message's timeline will appear here."))),
  );
  const channels = channelsOf(session);

  async function send({ kind, to, variables, fallback, ...request }) {
    const {
      ids: [id],
    } = await call("POST", "v1/messages", {
      ...request,
      to: [{ [kind]: to }],
      variables: variables && byName(variables),
      fallback: fallback && [fallback],
    });
    const link = h("a", { href: `#/messages/${id}` }, t("Open this message"));
    fill(
      result,
      liveTimeline(id, (_, timeline) => [timeline, link]),
    );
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
            field(t("Send to"), "kind", { options: RECIPIENT_KINDS }),
            field(t("Recipient"), "to", { required: true }),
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
