"""The in-app inbox: a list of messages that Pabal stores for each user."""

from msgspec.json import encode
from msgspec.structs import asdict, replace

from pabal.channels.ads import AdWording, without_label
from pabal.channels.base import ChannelSpec, Contacts, Draft
from pabal.domain.messages import Content, InvalidField

MAX_ENTRY_BYTES = 16 * 1024


class InboxChannel(ChannelSpec):
    """An entry in a user's inbox, which their app or browser fetches. It needs no profile."""

    name = "inbox"
    label = "inbox"
    is_last_fallback = True
    own_texts = ("image", "link")
    options = ("data",)
    allows_ads = True
    quiet_hours_margin = 60  # Nothing queues after Pabal, so little margin is needed.

    def render(self, draft: Draft) -> Content:
        title, body = draft.text("title"), draft.text("body")
        return Content(title, body, image=draft.url("image"), link=draft.url("link"))

    def check_content(self, content: Content) -> None:
        if not (content.title or content.body):
            raise InvalidField("body", "an inbox entry needs a title or a body")
        if (size := len(encode(content))) > MAX_ENTRY_BYTES:
            fields = asdict(content)
            largest = max(fields, key=lambda name: len(encode(fields[name])))
            reason = f"takes the inbox entry to {size:,} bytes; the limit is {MAX_ENTRY_BYTES:,}"
            raise InvalidField(largest, reason, "payload_too_large")

    def user_address(self, user: str, profile: Contacts | None) -> str | None:
        return user

    def label_ad(self, content: Content, wording: AdWording) -> Content:
        """Open the first text with the label and the sender's name."""
        if not wording.korean:
            return content
        title, body = without_label("title", content.title), without_label("body", content.body)
        if title:
            return replace(content, title=wording.with_label(title), body=body or None)
        return replace(content, title=None, body=wording.with_label(body) if body else None)
