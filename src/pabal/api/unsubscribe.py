"""/unsubscribe/{token}: where an email advertisement's link leads. The token is the only proof."""

import time

from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route

from pabal.domain import unsubscribe
from pabal.domain.consent import Answer
from pabal.store import Store

_PAGE = """<!doctype html>
<html lang="ko"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>수신거부 · Unsubscribe</title>
<body style="font-family: system-ui; max-width: 30rem; margin: 4rem auto; padding: 0 1rem">
<h1>{}</h1><p lang="en">{}</p>{}
</body></html>
"""
_ASK = _PAGE.format(
    "광고 메일을 그만 받으시겠습니까?",
    "Stop getting advertisements by email?",
    '<form method="post"><button name="List-Unsubscribe" value="One-Click">'
    "수신거부 · Unsubscribe</button></form>",
)
_DONE = _PAGE.format(
    "수신거부가 처리되었습니다.", "You will get no more advertisements by email.", ""
)
_UNKNOWN = _PAGE.format(
    "올바르지 않은 링크입니다.", "This link is not valid. Was it copied whole?", ""
)
_ONE_CLICK = 60
"""Repeats within so many seconds are not kept, or whoever has a link could fill the database."""
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'",
}


class Unsubscribe:
    def __init__(self, store: Store) -> None:
        self._consents = store.consents

    def route(self) -> Route:
        return Route(unsubscribe.PATH + "{token}", self._respond, methods=["GET", "POST"])

    async def _respond(self, request: Request) -> HTMLResponse:
        key = await self._consents.unsubscribe_key()
        subject = unsubscribe.subject_in(request.path_params["token"], key)
        if subject is None:
            return HTMLResponse(_UNKNOWN, 404, _HEADERS)
        if request.method != "POST":  # Mail scanners open every link.
            return HTMLResponse(_ASK, 200, _HEADERS)
        said = (await self._consents.in_force([subject])).get(subject)
        if not (said and said.answer is Answer.REFUSED and time.time() < said.at + _ONE_CLICK):
            await self._consents.record_now(subject, Answer.REFUSED, "unsubscribe", by=None)
        return HTMLResponse(_DONE, 200, _HEADERS)
