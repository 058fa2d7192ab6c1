"""Email's rows: HTML alone, attachments, bounces and suppressed addresses."""

import asyncio
import random
from base64 import b64encode
from functools import partial

from benchmarks.rig import post
from benchmarks.width.work import Case

_CALLS_AT_ONCE = 16
_HTML = "<table>" + "<tr><td>후라이드 치킨</td><td>23,000원</td></tr>" * 20 + "</table>"
_PDF = {"filename": "영수증.pdf", "content": b64encode(random.Random(0).randbytes(50_000)).decode()}


def _to_email(n):
    return {"email": f"user-{n}@example.com"}


def _emails(to, **fields):
    return {
        "channel": "email",
        "lane": "bulk",
        "to": to,
        "title": "영수증",
        "html": _HTML,
        **fields,
    }


def _sending(**fields):
    async def prepare(platform, count):
        platform.expect(count, "smtp")
        request = partial(_emails, **fields)
        return partial(post, platform.site, platform.numbers(count), _to_email, request)

    return prepare


async def _report(platform, numbers):
    async def reporter():
        for n in waiting:
            await platform.async_client.report_bounce(_to_email(n)["email"])

    waiting = iter(numbers)
    await asyncio.gather(*(reporter() for _ in range(_CALLS_AT_ONCE)))


async def _bouncing(platform, count):
    return partial(_report, platform, platform.numbers(count))


async def _suppressed(platform, count):
    numbers = platform.numbers(count)
    await _report(platform, numbers)
    platform.expect(count, vendor=None)
    return partial(post, platform.site, numbers, _to_email, _emails)


CASES = [
    Case("Email with a text part made from HTML", _sending(), 300),
    Case("Email with a PDF of 50 kB", _sending(attachments=[_PDF]), 300),
    Case("`AsyncClient.report_bounce`, 16 at once", _bouncing, 400, 1, True),
    Case("Email to suppressed addresses", _suppressed, 400),
]
