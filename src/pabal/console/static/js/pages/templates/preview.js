// What one channel would send of a draft, as the server renders it with sample values.

import { call, withQuery } from "../../api.js";
import { fill, h } from "../../dom.js";
import { t } from "../../ko/templates.js";
import { CHANNELS } from "../../names.js";
import { field, fields } from "../../ui/form.js";
import { bubble, card, empty, facts, notice } from "../../ui/parts.js";

const TYPING_PAUSE_MS = 250;

/** `.update(locale)` renders the draft again, once typing has paused. */
export function previewOf(draft) {
  const result = h("div.stack.preview", { "aria-live": "polite" });
  const channelMenu = field(t("Channel"), "channel", {
    options: CHANNELS,
    value: draft.html ? "email" : "push",
  });
  const samples = fields();
  const inputs = new Map();
  const address = (action) => withQuery(`v1/templates/draft/${action}`, { app: draft.app });
  let locale,
    timer,
    latest = 0;

  function update(chosen = locale) {
    locale = chosen;
    clearTimeout(timer);
    timer = setTimeout(render, TYPING_PAUSE_MS);
  }

  async function render() {
    const turn = ++latest;
    const shown = await rendered().catch((error) => notice("bad", error.message));
    if (turn === latest) fill(result, shown);
  }

  async function rendered() {
    if (!(draft.body || draft.html || draft.sms || draft.alimtalk_body))
      return empty("templates", t("Write a body to see it here"));
    const channel = channelMenu.querySelector("select").value;
    const { variables } = await call("POST", address("variables"), draft);
    showSamples(variables);
    const sampleOf = (name) => (draft.syntax ? parsed : String)(inputs.get(name).value);
    const { channels } = await call("POST", address("preview"), {
      draft,
      channel,
      locale: locale || draft.default_locale,
      variables: Object.fromEntries(variables.map((name) => [name, sampleOf(name)])),
    });
    return drawContent(channels[channel]);
  }

  /** Shows a field for each variable in use. One that goes out of use keeps its value. */
  function showSamples(names) {
    for (const name of names.filter((each) => !inputs.has(each))) {
      const sample = field(name, "", { value: sampleFor(name, draft) });
      inputs.set(name, sample.querySelector("input"));
      samples.append(sample);
    }
    for (const [name, input] of inputs) input.parentElement.hidden = !names.includes(name);
  }

  const element = card(
    t("Preview"),
    fields(channelMenu),
    result,
    h("h3", t("Sample values")),
    samples,
    h("p.muted.small", t("Each variable gets a field here. In Liquid, a value may be JSON.")),
  );
  element.addEventListener("input", () => update());
  return Object.assign(element, { update });
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** A first value that suits the way in which the draft uses a variable. */
function sampleFor(name, draft) {
  const words = JSON.stringify(draft).match(/[\p{L}\p{N}_]+|[|.]/gu);
  const uses = words.flatMap((word, at) =>
    word === name ? [words.slice(at - 1, at + 3).join(" ")] : [],
  );
  const isUsed = (pattern) => draft.syntax && uses.some((use) => pattern.test(use));
  if (isUsed(/\| (number|money|plus|minus|times|divided_by|round)$/)) return "12000";
  if (isUsed(/\| (date|time|datetime)$/)) return new Date().toISOString();
  return isUsed(/^in /) ? "[]" : name;
}

const drawContent = (content) => [
  bubble({ title: content.title, body: content.body ?? "" }),
  content.html && mailFrame(content.html),
  facts({
    [t("Image URL")]: content.image,
    [t("Link")]: content.link,
    ...Object.fromEntries(
      (content.alimtalk?.buttons ?? []).map(({ name, type, link }) => [name, link ?? type]),
    ),
  }),
];

/** The HTML goes to a sandboxed page with no origin, so it is never part of this document. */
function mailFrame(html) {
  const frame = h("iframe.mail", {
    src: "mail-preview",
    sandbox: "allow-scripts",
    title: t("The email's HTML"),
    onload: () => frame.contentWindow.postMessage(html, "*"),
  });
  return [frame, h("p.muted.small", t("Remote images, links and scripts are turned off here."))];
}
