"""Text messages: SMS, and in Korea the longer LMS."""

import re

from msgspec.structs import replace

from pabal.channels.ads import (
    CLOSING_BRACKET,
    OPENING_BRACKET,
    AdWording,
    require_settings,
    without_label,
)
from pabal.channels.base import Draft
from pabal.channels.phone import PhoneChannel
from pabal.domain.messages import Content, InvalidField
from pabal.infra.unicode import one_line
from pabal.providers.korean.text import normalized

_OPT_OUT_LINE = re.compile(
    rf"{OPENING_BRACKET}?(?:무료 ?(?:수신 ?)?|수신 ?)거부[^\w]{{0,4}}080[-. 0-9]{{7,11}}"
    rf"{CLOSING_BRACKET}?\Z"
)


class SmsChannel(PhoneChannel):
    """A text message, which a vendor hands to the recipient's mobile carrier."""

    name = "sms"
    label = "SMS"
    has_carriers = True
    allows_ads = True

    def render(self, draft: Draft) -> Content:
        """Use the template's own SMS text if it has one, and otherwise the title and body."""
        if (text := draft.text("sms")) is not None:
            return Content(body=normalized(text))
        title, body = draft.text("title", one_line), draft.text("body")
        return Content(title and normalized(title), body and normalized(body))

    def label_ad(self, content: Content, wording: AdWording) -> Content:
        """Label the subject and the body, and drop any opt-out number that the caller wrote."""
        if not wording.korean:
            return content
        title = without_label("title", content.title)
        body = _OPT_OUT_LINE.sub("", without_label("body", content.body)).rstrip()
        if not body:
            raise InvalidField("body", "is required in a text message")
        subject = wording.with_label(title) if title else None
        return replace(content, title=subject, body=wording.with_label(body))

    def add_provider_opt_out(self, content: Content, wording: AdWording, provider: str) -> Content:
        """End the text with the toll-free 080 number of the provider that sends it."""
        if not wording.korean:
            return content
        number = wording.opt_out_numbers[provider]
        setting = f"providers.{provider}.opt_out_number"
        require_settings("a text", {setting: number, "ads.sender_name": wording.sender_name})
        return replace(content, body=f"{content.body}\n무료수신거부 {number}")
