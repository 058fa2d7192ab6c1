// The platform's vocabulary: what each word is called on screen, and its colour.

export const LANES = { realtime: "Realtime", bulk: "Bulk", ad: "Ad" };
export const CHANNELS = { push: "Push", sms: "SMS", alimtalk: "AlimTalk", email: "Email" };
export const CARRIERS = { skt: "SKT", kt: "KT", lgu: "LG U+" };

export const RECIPIENT_KINDS = {
  user: "User id",
  phone: "Phone number",
  email: "Email address",
  fcm: "FCM token",
  apns: "APNs token",
};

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

/** Those that this installation has a vendor for. */
export const channelsOf = (session) =>
  Object.fromEntries(session.channels.map((name) => [name, CHANNELS[name]]));
