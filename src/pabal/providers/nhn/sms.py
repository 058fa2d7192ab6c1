"""Text messages through NHN Cloud."""

from datetime import datetime
from functools import cached_property
from time import time
from typing import ClassVar
from urllib.parse import urlencode

from pabal.domain.messages import AD_LABEL, Content
from pabal.providers.korean import text as korean_text
from pabal.providers.korean.content import national_number
from pabal.providers.korean.opt_outs import KOREAN_TIME, opt_out_of
from pabal.providers.korean.polling import PAGE_SIZE
from pabal.providers.korean.reading import Json, dig, objects
from pabal.providers.korean.settings import sender_digits
from pabal.providers.nhn import codes, reports
from pabal.providers.nhn.login_codes import AUTH
from pabal.providers.nhn.product import NhnProduct, SharedFields
from pabal.providers.vendor import OptOutPage

UNTITLED = "메시지"
"""NHN demands a title for an LMS. Phones show it on the lock screen, so it gives nothing away."""

_OPT_OUTS = "/sms/v3.0/appKeys/{}/blockservice/recipients?{}"
_CLOCK_SLACK = 3600


class SmsProduct(NhnProduct):
    """Sends SMS and LMS through NHN Cloud, and reads its 080 opt-out list."""

    origin = "https://sms.api.nhncloudservice.com"
    paths: ClassVar = {
        "SMS": "/sms/v3.0/appKeys/{}/sender/sms",
        "LMS": "/sms/v3.0/appKeys/{}/sender/mms",
        AUTH: "/sms/v3.0/appKeys/{}/sender/auth/sms",
    }
    other_paths: ClassVar = {
        ("SMS", "ad"): "/sms/v3.0/appKeys/{}/sender/ad-sms",
        ("LMS", "ad"): "/sms/v3.0/appKeys/{}/sender/ad-mms",
    }
    codes = codes.SMS
    time_format = "%Y-%m-%d %H:%M:%S"

    def parts(self, address: str, content: Content) -> tuple[SharedFields, Json]:
        recipient = {"recipientNo": national_number("sms", address)}
        kind = korean_text.kind_of(content)
        fields = [("sendNo", self._sender), ("body", content.body)]
        if kind == "LMS":
            untitled = AD_LABEL if (content.body or "").startswith(AD_LABEL) else UNTITLED
            fields.append(("title", korean_text.subject(content) or untitled))
        return SharedFields(kind, tuple(fields)), recipient

    async def opt_outs(
        self, since: float | None, cursor: str | None, deadline: float
    ) -> OptOutPage:
        """Fetch a page of those who called this provider's 080 number. Raises `Unreadable`."""
        our_number = (self._settings.opt_out_number or "").replace("-", "")
        filters = {"unsubscribeNo": our_number, "pageSize": PAGE_SIZE}
        if since is not None:
            for name, at in ("startRequestDate", since), ("endRequestDate", time() + _CLOCK_SLACK):
                filters[name] = datetime.fromtimestamp(at, KOREAN_TIME).strftime(self.time_format)
        query, number = _OPT_OUTS.format(self._app_key, urlencode(filters)), int(cursor or 1)
        page = await reports.read_page(self._transport, query, number, deadline)
        rows = objects(dig(page, "body", "data"))
        found = (opt_out_of(row.get("recipientNo"), row.get("requestDate")) for row in rows)
        next_cursor = str(number + 1) if len(rows) >= PAGE_SIZE else None
        return OptOutPage(list(filter(None, found)), next_cursor)

    @cached_property
    def _sender(self) -> str:
        return sender_digits(self._settings.sender or "")
