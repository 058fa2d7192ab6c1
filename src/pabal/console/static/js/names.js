// The platform's vocabulary: what each word is called on screen, and its colour.

import { language } from "./i18n.js";
import { t } from "./ko/shell.js";

export const LANES = { realtime: t("Realtime"), bulk: t("Bulk"), ad: t("Ad") };
export const CHANNELS = {
  push: t("Push"),
  sms: t("SMS"),
  alimtalk: t("AlimTalk"),
  email: t("Email"),
  inbox: t("Inbox"),
};
export const CARRIERS = { skt: "SKT", kt: "KT", lgu: "LG U+" };

export const RECIPIENT_KINDS = {
  user: t("User id"),
  phone: t("Phone number"),
  email: t("Email address"),
  fcm: t("FCM token"),
  apns: t("APNs token"),
  webpush: t("Web Push subscription"),
};

/** What the API calls a kind of recipient, or in Korean its name. */
export const kindName = (kind) => (language === "ko" && RECIPIENT_KINDS[kind]) || kind;

export const STATUS_TONES = {
  accepted: "busy",
  scheduled: "busy",
  retrying: "warn",
  sent: "good",
  delivered: "good",
  failed: "bad",
  expired: "bad",
  suppressed: "calm",
  cancelled: "calm",
  unknown: "warn",
};

export const CAMPAIGN_TONES = {
  draft: "calm",
  checking: "busy",
  invalid: "bad",
  ready: "busy",
  scheduled: "busy",
  sending: "busy",
  paused: "warn",
  finished: "good",
  cancelled: "calm",
  expired: "bad",
};

/** The channels that this installation can send on. */
export const channelsOf = (session) =>
  Object.fromEntries(session.channels.map((name) => [name, CHANNELS[name]]));

/** The apps whose users and settings the session may read, with `default` first. */
export const readableAppsOf = (session) => appsOf({ apps: session.readable_apps });

/** The apps that the session may send for, with `default` first. */
export const appsOf = ({ apps }) => ({
  ...(apps.includes("default") && { default: "default" }),
  ...Object.fromEntries(apps.map((name) => [name, name])),
});
