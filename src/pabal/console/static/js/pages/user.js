// Everything that Pabal knows about one user, for answering "why did I (not) get this?".

import { get, may, path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { t } from "../ko/user.js";
import { CARRIERS, CHANNELS, RECIPIENT_KINDS, readableAppsOf } from "../names.js";
import { filters } from "../ui/filters.js";
import { field } from "../ui/form.js";
import { live } from "../ui/live.js";
import { badge, card, empty, facts, pageHead, table, time } from "../ui/parts.js";
import { fate } from "./timeline.js";

const RECENT_MESSAGES = 10;

export function user({ query, session }) {
  const apps = readableAppsOf(session);
  return [
    pageHead(t("Users"), t("One user's profile, devices, consent, preferences and messages.")),
    card(
      null,
      filters(
        "users",
        query,
        t("Look up"),
        field(t("User id"), "user", { required: true }),
        field(t("App"), "app", { options: apps }),
      ),
    ),
    query.user
      ? details(query)
      : card(null, empty("users", t("Enter a user id"), t("It is the id that your service uses."))),
  ];
}

function details({ user: id, app }) {
  const own = (part) => get(path`v1/users/${id}` + part, { app });
  const section = (title, load, draw) => card(title, live({ load, draw, seconds: 10 }));
  const loadProfile = () => Promise.all([own("").catch(unlessMissing), own("/inbox/count")]);
  const loadChoices = () => Promise.all([own("/preferences"), get("v1/categories", { app })]);
  const loadConsent = async () => consentOf(id, app, await own("").catch(unlessMissing));
  const loadMessages = () => get("v1/messages", { user: id, app, limit: RECENT_MESSAGES });
  const allMessages = withQuery("#/messages", { user: id, app });
  return [
    h(
      "div.split",
      section(t("Profile"), loadProfile, drawProfile),
      h(
        "div.stack",
        section(t("Devices"), () => own("/devices"), drawDevices),
        section(t("Preferences"), loadChoices, drawPreferences),
      ),
    ),
    section(t("Consent to advertisements"), loadConsent, drawConsent),
    may("GET /v1/messages") &&
      section(
        [t("Recent messages"), h("a", { href: allMessages }, t("Search them all"))],
        loadMessages,
        drawMessages,
      ),
  ];
}

function unlessMissing(error) {
  if (error.code !== "not_found") throw error;
}

/** An opt-out by phone or by a mail's link is recorded on the address, so those are read too. */
async function consentOf(id, app, profile) {
  const parties = Object.entries({ user: id, phone: profile?.phone, email: profile?.email });
  async function read(address) {
    const lists = parties
      .filter(([, value]) => value)
      .map(async ([kind, value]) => {
        const { items } = await get(address, { [kind]: value, app });
        return items.map((item) => ({ ...item, kind }));
      });
    return (await Promise.all(lists)).flat();
  }
  const [inForce, changes] = await Promise.all([read("v1/consents"), read("v1/consents/changes")]);
  return { inForce, changes: changes.sort((a, b) => Date.parse(b.at) - Date.parse(a.at)) };
}

const none = (text) => h("p.muted", text);

function drawProfile([profile, { unread }]) {
  const attributes = Object.entries(profile?.attributes ?? {});
  return [
    !profile && none(t("This user has no profile.")),
    facts({
      [t("Phone number")]: profile?.phone,
      [t("Carrier")]: CARRIERS[profile?.carrier],
      [t("Email address")]: profile?.email,
      [t("Language")]: profile?.locale,
      [t("Time zone")]: profile?.time_zone,
      [t("Unread in the inbox")]: count(unread),
    }),
    attributes.length > 0 && [
      h("h3", t("Attributes")),
      facts(Object.fromEntries(attributes.map(([name, value]) => [name, String(value)]))),
    ],
  ];
}

const drawDevices = ({ items }) =>
  items.length
    ? table(
        [
          [t("Kind"), ({ kind }) => RECIPIENT_KINDS[kind]],
          [
            t("Token"),
            ({ token, suspended_for: scope }) => [
              h("code", token),
              scope && h("p.small.toned.warn", t("Refused by {scope}", { scope })),
            ],
          ],
          [t("Registered"), ({ registered_at }) => time(registered_at)],
        ],
        items,
      )
    : none(t("No devices, so a push cannot reach this user."));

function drawPreferences([{ categories: choices }, { items }]) {
  const optional = items.filter((category) => category.optional);
  function choice({ name }) {
    const off = Object.keys(CHANNELS).filter((channel) => choices[name]?.[channel] === false);
    const channels = off.map((channel) => CHANNELS[channel]).join(", ");
    return off.length ? badge("warn", t("Off: {channels}", { channels })) : badge("good", t("On"));
  }
  return optional.length
    ? facts(Object.fromEntries(optional.map((category) => [category.name, choice(category)])))
    : none(t("This app has no category that users can turn off."));
}

const answer = ({ ads, night }) =>
  ads
    ? badge("good", night ? t("Agreed, also at night") : t("Agreed"))
    : badge("bad", t("Refused"));

const CONSENT_COLUMNS = [
  [t("Channel"), ({ channel }) => CHANNELS[channel]],
  [t("Answer"), answer],
  [t("Recorded on"), ({ kind }) => RECIPIENT_KINDS[kind]],
  [t("When"), ({ at }) => time(at)],
  [t("Source"), ({ source }) => source],
];

const drawConsent = ({ inForce, changes }) =>
  inForce.length
    ? [
        table(CONSENT_COLUMNS, inForce),
        h(
          "details",
          h("summary", t("Every change")),
          table([...CONSENT_COLUMNS, [t("Caller"), ({ recorded_by }) => recorded_by]], changes),
        ),
      ]
    : none(t("Nothing is recorded on this user, their number or their email address."));

const drawMessages = ({ items }) =>
  items.length
    ? table(
        [
          [
            t("Accepted"),
            ({ id, accepted_at }) => h("a", { href: `#/messages/${id}` }, time(accepted_at)),
          ],
          [t("Status"), fate],
          [t("Channel"), ({ channel }) => CHANNELS[channel]],
          [t("Template"), ({ template }) => template],
          [t("Caller"), ({ caller }) => caller],
        ],
        items,
      )
    : none(t("History has no messages to this user."));
