// How the latest texts divide among vendors and carriers, and so what a carrier's weights reach.

import { get } from "../../api.js";
import { h } from "../../dom.js";
import { count, joined, percent, sum } from "../../format.js";
import { t } from "../../ko/overview.js";
import { CARRIERS } from "../../names.js";
import { live } from "../../ui/live.js";
import { card, table } from "../../ui/parts.js";

const load = async () => (await get("v1/carriers")).items;
const texts = (volumes) => sum(volumes.map((volume) => volume.texts));
const unknown = (volumes) => sum(volumes.map((volume) => volume.unknown_when_sent));
const only = (volumes, field, value) => volumes.filter((volume) => volume[field] === value);
const onlyKnown = () =>
  t("Weights by carrier apply only to numbers whose carrier is known when the text is sent.");

/** The overview's table of texts by vendor and carrier. */
export const carriers = () => live({ load, draw: volumeTable, seconds: 10 });

/** For the form of weights: how many of the latest texts a carrier's weights would apply to. */
export const carrierReach = () => live({ load, draw: reach, seconds: 10 });

function volumeTable(volumes) {
  if (!volumes.length) return [];
  const vendors = new Set(volumes.map((volume) => volume.provider));
  return card(
    t("Texts by carrier, last 15 minutes"),
    table(
      [
        [t("Vendor"), (own) => h("strong", own[0].provider)],
        [t("Texts"), (own) => count(texts(own)), "number"],
        ...[...Object.entries(CARRIERS), [null, t("Unknown carrier")]].map(([carrier, name]) => [
          name,
          (own) => count(texts(only(own, "carrier", carrier))),
          "number",
        ]),
        [
          t("Carrier unknown when sent"),
          (own) => `${count(unknown(own))} (${percent(unknown(own) / texts(own))})`,
          "number",
        ],
      ],
      [...vendors].map((vendor) => only(volumes, "provider", vendor)),
    ),
    h("p.muted.small", onlyKnown()),
  );
}

function reach(volumes) {
  const figures = (some) => ({ known: texts(some) - unknown(some), all: texts(some) });
  const { known, all } = figures(volumes);
  const byCarrier = Object.entries(CARRIERS)
    .map(([carrier, name]) => ({ carrier: name, ...figures(only(volumes, "carrier", carrier)) }))
    .filter((each) => each.all)
    .map((each) => t("{carrier}: {known} of at least {all}", each));
  const estimate = all
    ? t(
        "In the last 15 minutes that was {known} of {all} texts ({share}). The rest follow the overall weights.",
        { known, all, share: percent(known / all) },
      )
    : t("No texts were sent in the last 15 minutes, so their reach cannot be estimated.");
  return h("p.muted.small", `${onlyKnown()} ${estimate} ${joined(...byCarrier)}`);
}
