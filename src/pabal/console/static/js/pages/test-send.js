import { call } from "../api.js";
import { fill, h } from "../dom.js";
import { channelsOf, LANES, RECIPIENT_KINDS } from "../names.js";
import { checkbox, field, fields, form, submit } from "../ui/form.js";
import { card, empty, pageHead } from "../ui/parts.js";
import { liveTimeline } from "./timeline.js";

export function testSend({ session }) {
  const result = h(
    "div",
    card(null, empty("send", "Nothing sent yet", "The message's fate will unfold here.")),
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
    const link = h("a", { href: `#/messages/${id}` }, "Open this message");
    fill(
      result,
      liveTimeline(id, (_, timeline) => [timeline, link]),
    );
  }

  return [
    pageHead("Test send", "One real message, through the same path as any other."),
    h(
      "div.split",
      card(
        null,
        form(
          send,
          fields(
            field("Channel", "channel", { options: channels }),
            field("Lane", "lane", { options: LANES }),
          ),
          fields(
            field("Send to", "kind", { options: RECIPIENT_KINDS }),
            field("Recipient", "to", { required: true }),
          ),
          field("Title", "title"),
          field("Body", "body", { rows: 3 }),
          fields(
            field("Template", "template", { hint: "In place of a title and body." }),
            field("Fallback", "fallback", { options: { "": "None", ...channels } }),
          ),
          field("Variables", "variables", { rows: 2, hint: "One name=value on each line." }),
          checkbox("Keep the content in history", "keep_content"),
          submit("Send"),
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
        throw Object.assign(new Error(`“${line}” is not name=value.`), { field: "variables" });
      return [name.trim(), value];
    });
  return Object.fromEntries(pairs);
}
