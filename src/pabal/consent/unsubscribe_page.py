"""/unsubscribe/{token}: where an email advertisement's link leads. The token is the only proof."""

import html
import time
from datetime import datetime
from zoneinfo import ZoneInfo

from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route

from pabal.consent import unsubscribe_token
from pabal.consent.ad_settings import ad_wording
from pabal.consent.rules import ConsentLevel
from pabal.consent.store import ConsentStore
from pabal.consent.unsubscribe_token import UnsubscribeLink
from pabal.infra.sql.database import Database
from pabal.settings import Settings
from pabal.settings.time_zone import default_time_zone

_PAGE = """<!doctype html>
<html lang="ko"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>수신거부 · Unsubscribe</title>
<body style="font-family: system-ui; max-width: 30rem; margin: 4rem auto; padding: 0 1rem">
<h1>{}</h1><p lang="en">{}</p>{}
</body></html>
"""
_ASK = "광고 메일을 그만 받으시겠습니까?", "Stop getting advertisements by email?"
_BUTTON = (
    '<form method="post"><button name="List-Unsubscribe" value="One-Click">'
    "수신거부 · Unsubscribe</button></form>"
)
_DONE = "수신거부가 처리되었습니다.", "You will get no more advertisements by email."
_UNKNOWN = _PAGE.format(
    "올바르지 않은 링크입니다.", "This link is not valid. Was it copied whole?", ""
)
_REPEAT_WINDOW = 60
"""Seconds within which a repeat is not stored, or a link could be used to fill the database."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
}


class UnsubscribePage:
    """Asks on GET and unsubscribes on POST, confirming with sender and date as Korean law asks."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._consents = ConsentStore(database)
        self._time_zone = ZoneInfo(default_time_zone(settings))
        wording = ad_wording(settings)
        sender = wording.sender_name or wording.sender_email
        self._sender = _detail("전송자 · Sender", sender) if sender else ""

    def route(self) -> Route:
        return Route(unsubscribe_token.PATH + "{token}", self._respond, methods=["GET", "POST"])

    async def _respond(self, request: Request) -> HTMLResponse:
        key = await self._consents.unsubscribe_key()
        link = unsubscribe_token.link_in(request.path_params["token"], key)
        if link is None:
            return HTMLResponse(_UNKNOWN, 404, _HEADERS)
        if request.method != "POST":  # Mail scanners open every link.
            return HTMLResponse(_PAGE.format(*_ASK, self._sender + _BUTTON), 200, _HEADERS)
        await self._refuse(link)
        date = _detail("처리 일자 · Date", datetime.now(self._time_zone).date().isoformat())
        return HTMLResponse(_PAGE.format(*_DONE, self._sender + date), 200, _HEADERS)

    async def _refuse(self, link: UnsubscribeLink) -> None:
        consents, (key, reader) = self._consents, link
        said = (await consents.in_force([key])).get(key)
        if not (
            said and said.answer is ConsentLevel.REFUSED and time.time() < said.at + _REPEAT_WINDOW
        ):
            subject = reader.subject if reader else key
            await consents.record_now(subject, ConsentLevel.REFUSED, "unsubscribe", by=None)
        if reader and reader.user:  # The profile may have lost this mailbox since the email.
            await consents.inherit_refusal(reader._replace(user=None).subject, time.time())


def _detail(label: str, value: str) -> str:
    return f"<p>{label}: {html.escape(value)}</p>"
