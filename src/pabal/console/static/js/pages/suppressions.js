import { call, get, may, path } from "../api.js";
import { h } from "../dom.js";
import { joined } from "../format.js";
import { t } from "../ko/suppressions.js";
import { readableAppsOf } from "../names.js";
import { askingButton, toast } from "../ui/actions.js";
import { filters } from "../ui/filters.js";
import { field, fields, form, submit } from "../ui/form.js";
import { paged } from "../ui/live.js";
import { badge, card, empty, pageHead, table, time } from "../ui/parts.js";

const REASONS = {
  bounce: ["bad", t("Bounced")],
  complaint: ["warn", t("Reported as spam")],
  manual: ["calm", t("Added by hand")],
};

export function suppressions({ query, session }) {
  const list = paged({
    load: (cursor) => get("v1/suppressions", { ...query, cursor }),
    draw: (items) => draw(items, list.refresh),
    seconds: 10,
  });

  async function add(values, element) {
    const { email } = await call("POST", "v1/suppressions", values);
    element.reset();
    toast(t("{email} gets no more email.", { email }));
    await list.refresh();
  }

  const apps = readableAppsOf(session);
  return [
    pageHead(
      t("Suppressions"),
      t("Email addresses that get no mail, because it bounced or was reported as spam."),
    ),
    may("POST /v1/suppressions") &&
      card(
        t("Stop email to an address"),
        form(
          add,
          fields(
            field(t("Email address"), "email", { required: true }),
            field(t("App"), "app", { options: { "": t("Every app"), ...apps } }),
          ),
          submit(t("Suppress")),
        ),
      ),
    card(null, filters("suppressions", query, t("Search"), field(t("Email"), "email")), list),
  ];
}

function removeButton({ id, email }, refresh) {
  const question = {
    question: t("Send email to {email} again?", { email: email ?? t("Erased user") }),
    detail: t("Mail that bounces or is reported again harms your reputation as a sender."),
    verb: t("Remove it"),
  };
  return askingButton(t("Remove"), question, async () => {
    await call("DELETE", path`v1/suppressions/${id}`);
    toast(t("The entry is removed."));
    await refresh();
  });
}

const draw = (items, refresh) =>
  items.length
    ? table(
        [
          [t("Email address"), ({ email }) => email ?? h("span.muted", t("Erased user"))],
          [t("Reason"), ({ reason }) => badge(...REASONS[reason])],
          [t("App"), ({ app }) => app ?? t("Every app")],
          [t("Source"), ({ source, code }) => joined(source, code), "prose"],
          [t("Added"), ({ created_at }) => time(created_at)],
          [
            "",
            (entry) => may("DELETE /v1/suppressions/{id}") && removeButton(entry, refresh),
            "number",
          ],
        ],
        items,
      )
    : empty("suppressions", t("No suppressed addresses found"));
