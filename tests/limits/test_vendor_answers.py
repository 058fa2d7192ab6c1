"""Whatever a vendor says of its receipts, pushed or polled, and however much of it."""

import asyncio
import json
from contextlib import suppress
from time import monotonic
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pabal.delivery.records import RecordBuilder
from pabal.domain.receipts import ReceiptBatch, ReceivedReceipt, Ticket
from pabal.framework.topics import Topics
from pabal.providers.http import Response, Transport, exchange
from pabal.providers.http.exchange import MAX_ANSWER_BYTES
from pabal.providers.korean.polling import ReceiptPoll
from pabal.providers.nhn import codes
from pabal.providers.nhn import reports as nhn
from pabal.providers.solapi import reports as solapi
from pabal.providers.solapi.lists import ListReader
from pabal.providers.twilio import polling as twilio
from pabal.providers.vendor import CallBudget, Unreadable
from tests.providers.korean.samples import LONG, TABLES, awaited, delivery, settings_of

SENT = delivery()
TICKET, SID, NUMBER = str(Ticket.of(SENT)), "SM" + "0" * 32, "01012345678"

SOLAPI_ROW = {
    "statusCode": "4000",
    "customFields": {"pabal": TICKET},
    "messageId": "M1",
    "groupId": "G1",
    "networkCode": "45005",
    "networkName": "SKT",
}
NHN_ROW = {
    "resultCode": "1000",
    "msgStatus": "3",
    "recipientGroupingKey": TICKET,
    "requestId": "R1",
    "senderGroupingKey": "pabal-1",
    "telecomCode": 10001,
}
NHN_HEADER = {"header": {"isSuccessful": True, "resultCode": 0}}
TWILIO_ROW = {"sid": SID, "status": "undelivered", "error_code": 30003}


def answering(body):
    async def get(*_):
        return Response(200, body)

    return SimpleNamespace(get=get)


def polled(poll):
    return lambda body: asyncio.run(poll(answering(body)))


@polled
def poll_solapi(transport):
    reader = ListReader(settings_of("solapi", TABLES["solapi"]), transport, CallBudget())
    listings = solapi.MessageList(reader)
    return ReceiptPoll(listings, [awaited(SENT, "M1:G1")], LONG).run("solapi")


def poll_nhn(table):
    def poll(transport):
        search = nhn.SentMessageSearch(transport, {"sms": "/sms"}, table, "%Y")
        return ReceiptPoll(search, [awaited(SENT, "R1:sms:pabal-1")], LONG).run("nhn")

    return polled(poll)


def poll_twilio(count):
    wanted = [awaited(SENT, f"SM{n:032}") for n in range(count)]
    return polled(
        lambda transport: twilio.TwilioPoll(transport, "/", wanted, monotonic() + LONG).run()
    )


PARSERS = {
    "solapi webhook": (solapi.read_webhook, [{"data": SOLAPI_ROW}]),
    "solapi list": (poll_solapi, {"messageList": {"M1": SOLAPI_ROW}, "nextKey": None}),
    "nhn webhook": (
        nhn.read_webhook,
        {"event": "MESSAGE_RESULT_UPDATE", "productName": "SMS", "hooks": [NHN_ROW]},
    ),
    "nhn opt-out": (nhn.read_webhook, {"event": "UNSUBSCRIBE", "hooks": [{"recipientNo": NUMBER}]}),
    "nhn sms list": (poll_nhn(codes.SMS), NHN_HEADER | {"body": {"data": [NHN_ROW]}}),
    "nhn alimtalk list": (
        poll_nhn(codes.ALIMTALK),
        NHN_HEADER | {"messageSearchResultResponse": {"messages": [NHN_ROW]}},
    ),
    "twilio message": (poll_twilio(1), TWILIO_ROW),
    "twilio list": (
        poll_twilio(twilio.LIST_THRESHOLD + 2),
        {"messages": [TWILIO_ROW], "next_page_uri": "/Messages.json?Page=1"},
    ),
}

_near_tickets = st.builds(
    lambda place, digit: TICKET[:place] + digit + TICKET[place + 1 :],
    st.integers(32, len(TICKET)),
    st.sampled_from("0289f٣\n"),
)
_leaves = (
    st.sampled_from([None, True, 10**30, NUMBER, "\ud800", "FAILED", "failed", "9" * 5000])
    | st.integers(-1, 40_000)
    | st.floats()
    | st.text(max_size=5)
    | _near_tickets
)
ANY_VALUE = _leaves | st.lists(_leaves, max_size=2) | st.dictionaries(st.text(max_size=2), _leaves)


def parts_of(document):
    return document.items() if isinstance(document, dict) else enumerate(document)


def places_in(document):
    yield ()
    if isinstance(document, dict | list):
        yield from ((key, *rest) for key, part in parts_of(document) for rest in places_in(part))


def changed(document, place, value):
    if not place:
        return value
    copy = document.copy()
    copy[place[0]] = changed(document[place[0]], place[1:], value)
    return copy


@pytest.mark.parametrize("name", PARSERS)
def test_the_sample_that_is_to_be_damaged_gives_a_receipt(name):
    read, sample = PARSERS[name]
    assert len(read(json.dumps(sample).encode())) == 1


@pytest.mark.parametrize("name", PARSERS)
@settings(max_examples=settings().max_examples // 5)
@given(data=st.data())
def test_a_damaged_report_is_refused_or_gives_receipts_that_the_log_can_carry(name, data):
    read, document = PARSERS[name]
    for _ in range(data.draw(st.integers(1, 2))):
        place = data.draw(st.sampled_from(list(places_in(document))[::-1]))
        document = changed(document, place, data.draw(ANY_VALUE))
    whole = json.dumps(document).encode()
    at, noise = data.draw(st.integers(0, len(whole))), data.draw(st.binary(max_size=2))
    for body in (whole, whole[:at] + noise + whole[at + 1 :]):
        with suppress(Unreadable):
            for receipt in read(body):
                assert NUMBER not in (receipt.code or "")
                report = ReceivedReceipt("vendor", 1.0, receipt)
                [record] = RecordBuilder(Topics("pabal")).to_receipts([report])
                assert msgspec.json.decode(record.value, type=ReceiptBatch).reports == [report]


@pytest.mark.parametrize(
    ("opening", "piece"),
    [
        (b"Transfer-Encoding: chunked\r\n\r\nffffffff\r\n", b" " * 65_536),
        (b"Connection: close\r\n\r\n", b" " * 65_536),
        (b"", b"Padding: xxxxxx\r\n" * 4096),
    ],
    ids=["chunked", "until the close", "headers"],
)
async def test_an_answer_without_end_is_cut_off(opening, piece):
    written = asyncio.get_running_loop().create_future()

    async def answer(reader, writer):
        await reader.readuntil(b"body")
        writer.write(b"HTTP/1.1 200 OK\r\n" + opening)
        count = 0
        with suppress(ConnectionError):
            while count < 20 * MAX_ANSWER_BYTES:
                writer.write(piece)
                count += len(piece)
                await writer.drain()
        writer.close()
        written.set_result(count)

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        transport = Transport(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", None)
        outcome = await transport.post("/", b"body", monotonic() + LONG)
        transport.close()
        assert await written < 20 * MAX_ANSWER_BYTES
    assert outcome.verdict is exchange.UNREADABLE.verdict
