"""Solapi's delivery reports, from webhooks and from polling."""

from urllib.parse import urlencode

from pabal.domain.receipts import Awaited, Receipt, Result, Ticket
from pabal.providers.korean import polling, reading
from pabal.providers.korean.reading import Json, code_of, dig, id_of, objects
from pabal.providers.solapi import answers, codes
from pabal.providers.solapi.lists import ListReader
from pabal.providers.solapi.signing import iso_time
from pabal.providers.vendor import Unreadable


def read_webhook(body: bytes) -> list[Receipt]:
    """Return the receipts in a webhook's body. Raises `Unreadable` if it is malformed."""
    items = reading.document(body)
    if not isinstance(items, list):
        raise Unreadable("the body is not a JSON array")
    reports = [item.get("data", item) for item in objects(items)]
    receipts = filter(None, map(_receipt, objects(reports)))
    # A 1xxx code was already in the send's response, and a later attempt may have succeeded.
    return [receipt for receipt in receipts if not str(receipt.code).startswith("1")]


def _receipt(report: Json) -> Receipt | None:
    """Return a report's receipt, or None if it is not final or has no ticket of ours."""
    code = code_of(report.get("statusCode"))
    if code is None or code in codes.IN_PROGRESS or not code.isdigit():
        return None
    ticket = Ticket.parse(answers.ticket_in(report))
    if ticket is None:
        return None
    network, name = code_of(report.get("networkCode")), report.get("networkName")
    carrier = codes.CARRIERS.get(network or "")
    if carrier is None and isinstance(name, str):
        carrier = codes.CARRIERS.get(name.replace(" ", "").upper())
    result = codes.RESULTS.get(code, Result.FAILED)
    vendor_id, blocked = id_of(report.get("messageId")) or None, code in codes.BLOCKED_NUMBER
    return Receipt(ticket, result, code, carrier, vendor_id=vendor_id, blocked=blocked)


class MessageList(polling.MessageListings):
    """Searches Solapi's sent messages by time, or by group: it makes a group of each request."""

    def __init__(self, reader: ListReader) -> None:
        self._reader = reader

    def slot(self, awaited: Awaited) -> float:
        return awaited.sent_at // polling.SLOT

    def wide(self, slot: list[Awaited]) -> list[str]:
        return [_query(**_between(*polling.period_of(slot)))]

    def narrow(self, awaited: Awaited) -> list[str]:
        if awaited.vendor_id:
            return [_query(groupId=awaited.vendor_id.rpartition(":")[2])]
        period = _between(awaited.sent_at - 900, awaited.sent_at + 900)
        return [_query(to=awaited.address.replace("+82", "0"), **period)]

    async def read(self, query: str, cursor: str | None, deadline: float) -> polling.ListingPage:
        page, next_key = await self._reader.page(query, cursor, deadline)
        messages = dig(page, "messageList")
        if not isinstance(messages, dict):
            raise Unreadable("no_message_list")
        rows = [
            polling.ListedMessage(
                answers.ticket_in(row), answers.vendor_id(row.get("groupId"), row), _receipt(row)
            )
            for row in objects(list(messages.values()))
        ]
        return polling.ListingPage(rows, next_key)


def _between(start: float, end: float) -> dict[str, str]:
    return {"dateType": "CREATED", "startDate": iso_time(start), "endDate": iso_time(end)}


def _query(**filters: str) -> str:
    return f"/messages/v4/list?{urlencode({**filters, 'limit': polling.PAGE_SIZE})}"
