"""NHN Cloud's delivery reports, from webhooks and from polling."""

from datetime import datetime
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

from pabal.domain.receipts import Awaited, Receipt, Result, Ticket
from pabal.infra.addresses import phone_number
from pabal.providers.http import Transport
from pabal.providers.korean import polling, reading
from pabal.providers.korean.opt_outs import KOREAN_TIME
from pabal.providers.korean.reading import Json, code_of, dig, id_of, objects
from pabal.providers.nhn import answers, codes
from pabal.providers.vendor import Unreadable

_CLOCK_SLACK = 900


class MessageLocator(NamedTuple):
    """What is needed to search NHN for a sent message. As text it is an outcome's `vendor_id`."""

    request_id: str
    kind: str
    slot: str
    """Its `senderGroupingKey`, which all requests of the same few seconds share."""

    @classmethod
    def parse(cls, vendor_id: str | None) -> Self | None:
        parts = (vendor_id or "").split(":")
        return cls(*parts) if len(parts) == 3 else None

    def __str__(self) -> str:
        return ":".join(self)


def slot_at(now: float) -> str:
    """Return the `senderGroupingKey` for requests made at this time."""
    return f"pabal-{int(now // polling.SLOT)}"


def read_webhook(body: bytes) -> list[Receipt]:
    """Return the receipts and opt-outs in a webhook's body. Raises `Unreadable` if malformed."""
    event = reading.document(body)
    if not isinstance(event, dict):
        raise Unreadable("the body is not a JSON object")
    if event.get("event") not in ("MESSAGE_RESULT_UPDATE", "UNSUBSCRIBE"):
        return []
    if not isinstance(event.get("hooks"), list):
        raise Unreadable("the event has no list of hooks")
    if event["event"] == "UNSUBSCRIBE":
        return list(filter(None, map(_opt_out, objects(event["hooks"]))))
    product = event.get("productName")
    from_kakao = isinstance(product, str) and "talk" in product.lower()
    receipts = (
        _receipt(hook, codes.ALIMTALK if from_kakao or "kakaoMessageType" in hook else codes.SMS)
        for hook in objects(event["hooks"])
    )
    return list(filter(None, receipts))


def _opt_out(hook: Json) -> Receipt | None:
    """Return the opt-out of someone who called the 080 number, or None for an invalid number."""
    try:
        return Receipt.opt_out(phone_number(str(hook.get("recipientNo")), "KR"))
    except ValueError:
        return None  # No such number can have consent either.


def _receipt(row: Json, table: codes.CodeTables) -> Receipt | None:
    """Return a report's receipt, or None if it is not final or has no ticket of ours."""
    status = str(row.get("msgStatus", row.get("messageStatus")))
    code = code_of(row.get("resultCode"))
    by_status = codes.ENDED_UNTRIED.get(status)
    if status in codes.IN_PROGRESS or not (code or by_status):
        return None
    ticket = Ticket.parse(answers.grouping_key(row))
    if ticket is None:
        return None
    result = table.results.get(code or "") or by_status or Result.FAILED
    carrier = codes.CARRIERS.get(code_of(row.get("telecomCode")) or "")
    request_id = id_of(row.get("requestId")) or None
    return Receipt(ticket, result, code or f"status_{status}", carrier, vendor_id=request_id)


async def read_page(transport: Transport, query: str, number: int, deadline: float) -> Any:
    """Fetch one page, counted from 1, of any NHN Cloud list. Raises `Unreadable` on failure."""
    page = reading.page_of(await transport.get(f"{query}&pageNum={number}", deadline))
    if not answers.succeeded(page):
        raise Unreadable(code_of(dig(page, "header", "resultCode")) or "no_header")
    return page


class SentMessageSearch(polling.MessageListings):
    """Searches one product's list of sent messages, which unlike its results shows our tickets."""

    def __init__(
        self, transport: Transport, paths: dict[str, str], table: codes.CodeTables, time_format: str
    ) -> None:
        """`paths` has a path for each kind of message."""
        self._transport = transport
        self._paths = paths
        self._table = table
        self._time_format = time_format

    def slot(self, awaited: Awaited) -> tuple[str, str]:
        locator = self._locator(awaited)
        return (locator.kind, locator.slot) if locator else ("", slot_at(awaited.sent_at))

    def wide(self, slot: list[Awaited]) -> list[str]:
        start, end = polling.period_of(slot)
        if locator := self._locator(slot[0]):
            period = self._between(start - _CLOCK_SLACK, end + _CLOCK_SLACK)
            return [self._query(locator.kind, senderGroupingKey=locator.slot, **period)]
        return [self._query(kind, **self._between(start, end)) for kind in self._paths]

    def narrow(self, awaited: Awaited) -> list[str]:
        if locator := self._locator(awaited):
            return [self._query(locator.kind, requestId=locator.request_id)]
        ticket, sent_at = str(awaited.ticket), awaited.sent_at
        return [self.by_ticket(kind, ticket, sent_at, sent_at) for kind in self._paths]

    def by_ticket(self, kind: str, ticket: str, earliest: float, latest: float) -> str:
        """Return the query that finds a delivery of one kind, sent between two Unix times."""
        period = self._between(earliest - _CLOCK_SLACK, latest + _CLOCK_SLACK)
        return self._query(kind, recipientGroupingKey=ticket, **period)

    async def read(self, query: str, cursor: str | None, deadline: float) -> polling.ListingPage:
        number = int(cursor or 1)
        page = await read_page(self._transport, query, number, deadline)
        kind = next(kind for kind, path in self._paths.items() if query.startswith(f"{path}?"))
        rows = [self._row(row, kind) for row in _rows_in(page)]
        return polling.ListingPage(
            rows, str(number + 1) if len(rows) >= polling.PAGE_SIZE else None
        )

    def _row(self, row: Json, kind: str) -> polling.ListedMessage:
        slot = id_of(row.get("senderGroupingKey"))
        locator = MessageLocator(id_of(row.get("requestId")), kind, slot)
        return polling.ListedMessage(
            answers.grouping_key(row), str(locator), _receipt(row, self._table)
        )

    def _locator(self, awaited: Awaited) -> MessageLocator | None:
        locator = MessageLocator.parse(awaited.vendor_id)
        return locator if locator and locator.kind in self._paths else None

    def _between(self, earliest: float, latest: float) -> dict[str, str]:
        start, end = (
            datetime.fromtimestamp(moment, KOREAN_TIME).strftime(self._time_format)
            for moment in (earliest, latest)
        )
        return {"startRequestDate": start, "endRequestDate": end}

    def _query(self, kind: str, **filters: str) -> str:
        return f"{self._paths[kind]}?{urlencode({**filters, 'pageSize': polling.PAGE_SIZE})}"


def _rows_in(page: Any) -> list[Json]:
    texts = dig(page, "body", "data")
    return objects(texts or dig(page, "messageSearchResultResponse", "messages"))
