"""Builds Twilio's request from a delivery. No I/O."""

import re
from urllib.parse import quote_plus, urlencode

from pabal.domain.messages import AD_LABEL, Content, Delivery, InvalidField
from pabal.domain.receipts import Ticket
from pabal.providers.korean import text as korean_text
from pabal.providers.twilio.settings import TwilioSettings

LONGEST_TEXT = 1600
"""In UTF-16 units, so most emoji count 2."""
LONGEST_VALIDITY = 36_000

_KOREA = "+82"
_is_e164 = re.compile(r"\+[1-9][0-9]{6,14}").fullmatch
# Controls other than tabs and line breaks, and halves of a surrogate pair.
_UNCARRIED = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


class MessageForm:
    """Builds the form-encoded bodies of one provider's send requests."""

    def __init__(self, settings: TwilioSettings, callback_prefix: str | None) -> None:
        self._sender = settings.sender
        self._sender_is_a_name = any(map(str.isalpha, settings.sender or ""))
        origin = {"From": settings.sender, "MessagingServiceSid": settings.messaging_service_sid}
        self._origin = urlencode({name: value for name, value in origin.items() if value})
        self._callback = callback_prefix and f"&StatusCallback={quote_plus(callback_prefix)}"

    def text_for(self, number: str, content: Content) -> str:
        """Return the text to send, with any title as its first line.

        Raises `InvalidField` unless all of it would reach this number intact.
        """
        self._check_number(number)
        if not content.body or content.body.isspace():
            raise InvalidField("body", "is required in a text message")
        title = korean_text.subject(content)
        check_characters = korean_text.byte_length if number.startswith(_KOREA) else _check_unicode
        check_characters("title", title or "")
        check_characters("body", content.body)
        text = whole_text(content)
        if (length := len(text.encode("utf-16-le")) // 2) > LONGEST_TEXT:
            counted = "characters with the title" if title else "characters"
            raise InvalidField("body", f"is {length:,} {counted}; Twilio takes {LONGEST_TEXT:,}")
        return text

    def fill(self, delivery: Delivery, now: float) -> bytes:
        """Return the request body for a delivery. Raises `InvalidField` if it cannot be sent."""
        text = self.text_for(delivery.address, delivery.message.content)
        validity = min(max(1, int(delivery.message.expires_at - now)), LONGEST_VALIDITY)
        callback = f"{self._callback}{Ticket.of(delivery)}" if self._callback else ""
        return (
            f"{self._origin}&To=%2B{delivery.address[1:]}&Body={quote_plus(text)}"
            f"&ValidityPeriod={validity}{callback}"
        ).encode()

    def _check_number(self, number: str) -> None:
        if not _is_e164(number):
            raise InvalidField("to", "is not a phone number in E.164")
        if number == self._sender:
            raise InvalidField("to", "is the sender's own number, which Twilio refuses")
        if self._sender_is_a_name and number.startswith(_KOREA):
            raise InvalidField("to", "is in Korea, where a sender must be a number and not a name")


def whole_text(content: Content) -> str:
    """Return the body, after the title as its first line if there is one."""
    body, title = content.body or "", korean_text.subject(content)
    if not title:
        return body
    if title.startswith(AD_LABEL):  # One label opens the whole text.
        body = body.removeprefix(f"{AD_LABEL} ")
    return f"{title}\n{body}"


def _check_unicode(field: str, text: str) -> None:
    if found := _UNCARRIED.search(text):
        reason = f"contains U+{ord(found[0]):04X}, which a text message cannot carry"
        raise InvalidField(field, reason)
