"""Text messages through NHN Cloud."""

from functools import cached_property
from typing import ClassVar

from pabal.domain import korean_text
from pabal.domain.ad_wording import LABEL
from pabal.domain.messages import Content
from pabal.providers.korean.content import national_number
from pabal.providers.korean.reading import Json
from pabal.providers.korean.settings import sender_digits
from pabal.providers.nhn import codes
from pabal.providers.nhn.product import Common, Product

UNTITLED = "메시지"
"""NHN demands a title for an LMS. Phones show it on the lock screen, so it gives nothing away."""


class Sms(Product):
    origin = "https://sms.api.nhncloudservice.com"
    paths: ClassVar = {
        "SMS": "/sms/v3.0/appKeys/{}/sender/sms",
        "LMS": "/sms/v3.0/appKeys/{}/sender/mms",
    }
    ad_paths: ClassVar = {
        "SMS": "/sms/v3.0/appKeys/{}/sender/ad-sms",
        "LMS": "/sms/v3.0/appKeys/{}/sender/ad-mms",
    }
    codes = codes.SMS
    time_format = "%Y-%m-%d %H:%M:%S"

    def parts(self, address: str, content: Content) -> tuple[Common, Json]:
        recipient = {"recipientNo": national_number("sms", address)}
        kind = korean_text.kind_of(content)
        fields = [("sendNo", self._sender), ("body", content.body)]
        if kind == "LMS":
            untitled = LABEL if (content.body or "").startswith(LABEL) else UNTITLED
            fields.append(("title", korean_text.subject(content) or untitled))
        return Common(kind, tuple(fields)), recipient

    @cached_property
    def _sender(self) -> str:
        return sender_digits(self._settings.sender or "")
