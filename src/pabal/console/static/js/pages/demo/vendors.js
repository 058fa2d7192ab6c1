import { call, path } from "../../api.js";
import { h } from "../../dom.js";
import { count, joined } from "../../format.js";
import { t } from "../../ko/demo.js";
import { CARRIERS } from "../../names.js";
import { ask, button } from "../../ui/actions.js";
import { field } from "../../ui/form.js";
import { badge, table } from "../../ui/parts.js";

const FAULTS = {
  outage: t("Answers with a server error"),
  throttle: t("Throttles every request"),
  hang: t("Never answers"),
  refuse: t("Refuses each text"),
  fail_delivery: t("Accepts texts, then fails to deliver"),
  never_report: t("Accepts texts, then loses them"),
};

const faultAddress = (name) => path`v1/demo/vendors/${name}/fault`;

async function breakVendor({ name, faults, carrier_faults }) {
  const detail = [
    field(t("Fault"), "fault", {
      options: Object.fromEntries(faults.map((fault) => [fault, FAULTS[fault]])),
      onchange: offerCarriers,
    }),
    field(t("Carrier"), "carrier", { options: { "": t("Every carrier"), ...CARRIERS } }),
  ];
  const [fault, carrier] = detail.map((each) => each.querySelector("select"));

  function offerCarriers() {
    carrier.disabled = !carrier_faults.includes(fault.value);
    if (carrier.disabled) carrier.value = "";
  }

  offerCarriers();
  detail[1].hidden = !carrier_faults.length;
  if (await ask({ question: t("Break {name}", { name }), detail, verb: t("Break it") }))
    await call("PUT", faultAddress(name), { fault: fault.value, carrier: carrier.value || null });
}

const healVendor = ({ name }) => call("DELETE", faultAddress(name));

const stateOf = ({ active }) =>
  active
    ? badge("bad", joined(FAULTS[active.fault], CARRIERS[active.carrier]))
    : badge("good", t("Healthy"));

export function vendorTable(vendors, refresh) {
  function action(vendor) {
    const [label, change] = vendor.active ? [t("Heal"), healVendor] : [t("Break"), breakVendor];
    return button(label, () => change(vendor).then(refresh));
  }
  return table(
    [
      [t("Vendor"), ({ name }) => h("strong", name)],
      ["", action],
      [t("State"), stateOf],
      [t("Received"), ({ received }) => count(received), "number"],
      [t("Accepted"), ({ accepted }) => count(accepted), "number"],
    ],
    vendors,
  );
}
