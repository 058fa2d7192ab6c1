"""The Twilio adapter against the simulator, and against Twilio's own signature validator."""

import asyncio
import json
import time
from base64 import b64encode
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.pretty import pretty_repr
from twilio.request_validator import RequestValidator

from pabal.domain import ids
from pabal.domain.messages import Content, InvalidField, Message
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.receipts import Awaited, Receipt, Result, Ticket
from pabal.providers.http import Response
from pabal.providers.twilio import Twilio, TwilioSettings, answers, polling
from pabal.providers.twilio.request import MessageForm
from pabal.providers.twilio.webhook import StatusCallbacks
from pabal.providers.vendor import BadCredentials, NotAuthentic, Unreadable, Webhook
from pabal.simulator import faults
from tests.support.waiting import until

LONG = 30
KOREAN, AMERICAN = "+821012345678", "+14155552671"
TOKEN = "hunter2"
SETTINGS = {"account_sid": "AC" + "0" * 32, "auth_token": TOKEN, "sender": "+14155550100"}
RECEIPT_URL = "https://pabal.example.com/receipts/twilio"
HELLO = Content(body="인증번호 1+1=2 & 100%")


def delivery(content=HELLO, to=KOREAN, life=600, serial=1):
    message_id = ids.message_id(1_800_000_000_000, serial)
    message = Message(
        1, message_id, "shop", "sms", "bulk", "phone", to, content, time.time() + life
    )
    return message.delivery_to("sms", to)


TICKET = Ticket.of(delivery())


@pytest.fixture
def simulator(simulators):
    simulators.twilio.inject(faults.ReceiptDelay(0))
    return simulators.twilio


@pytest.fixture
async def make_twilio(simulators):
    made = []

    def make(receipt_url=None, **changes):
        table = simulators.providers("twilio")["twilio"] | changes
        del table["type"]
        settings = msgspec.convert(table, TwilioSettings, dec_hook=lambda _, value: Path(value))
        made.append(Twilio("twilio", settings, receipt_url))
        return made[-1]

    yield make
    for twilio in made:
        await twilio.close()


async def test_a_text_arrives_whole_with_its_title_first(make_twilio, simulator):
    outcome = await make_twilio().send(delivery(Content(title="가게", body=HELLO.body)), LONG)
    (text,) = simulator.received
    assert outcome == Outcome(Verdict.SENT, None, text.content.id)
    assert (text.token, text.content.text) == (KOREAN, f"가게\n{HELLO.body}")
    assert "StatusCallback" not in text.headers


@pytest.mark.parametrize(("left", "validity"), [(0.2, "1"), (90.9, "90"), (86_400, "36000")])
def test_twilio_may_queue_a_text_only_for_the_life_it_has_left(left, validity):
    service = "MG" + "0" * 32
    settings = TwilioSettings(**SETTINGS | {"sender": None, "messaging_service_sid": service})
    text = delivery()
    body = MessageForm(settings, None).fill(text, text.message.expires_at - left)
    assert dict(parse_qsl(body.decode())) == {
        "MessagingServiceSid": service,
        "To": KOREAN,
        "Body": HELLO.body,
        "ValidityPeriod": validity,
    }


async def test_an_api_key_signs_in_in_place_of_the_token(make_twilio):
    heard = asyncio.Queue()

    async def serve(reader, writer):
        heard.put_nowait(await reader.readuntil(b"\r\n\r\n"))
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        url, key = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "SK" + "1" * 32
        await make_twilio(url=url, api_key=key, api_secret="secret").send(delivery(), LONG)
    assert b"Basic %s\r\n" % b64encode(f"{key}:secret".encode()) in heard.get_nowait()


@pytest.mark.parametrize(
    ("to", "content", "field", "cause"),
    [
        (KOREAN, Content(body="똠양꿍"), "body", r"U\+B620"),
        (KOREAN, Content(title="😀", body="a"), "title", r"U\+1F600"),
        (AMERICAN, Content(body="a\0b"), "body", r"U\+0000"),
        (AMERICAN, Content(body="\ud83d"), "body", r"U\+D83D"),
        (AMERICAN, Content(body="😀" * 801), "body", "1,602"),
        (AMERICAN, Content(title="a", body="b" * 1599), "body", "1,601 characters with the title"),
        (AMERICAN, Content(title="a", body=" "), "body", "required"),
        ("+8210&Body=x", HELLO, "to", "E.164"),
        ("+15005550006", HELLO, "to", "own number"),
    ],
    ids=range(9),
)
async def test_what_would_not_arrive_intact_is_refused(
    make_twilio, simulator, to, content, field, cause
):
    twilio = make_twilio()
    with pytest.raises(InvalidField, match=cause) as refusal:
        twilio.check("sms", to, content)
    assert refusal.value.field == field
    assert (await twilio.send(delivery(content, to), LONG)).verdict is Verdict.ELSEWHERE
    assert not simulator.received


async def test_any_character_goes_abroad_up_to_the_limit(make_twilio, simulator):
    await make_twilio().send(delivery(Content(body="😀똠" * 533 + "."), AMERICAN), LONG)
    assert [(t.accepted, t.content.text) for t in simulator.received] == [
        (True, "😀똠" * 533 + ".")
    ]


def test_a_name_cannot_send_to_korea():
    form = MessageForm(TwilioSettings(**SETTINGS | {"sender": "Shop"}), None)
    assert form.text_for("+447400123456", HELLO) == HELLO.body
    with pytest.raises(InvalidField, match="Korea"):
        form.text_for(KOREAN, HELLO)


@pytest.mark.parametrize(
    ("fault", "outcome"),
    [
        (faults.Throttle(retry_after=3), Outcome(Verdict.THROTTLE, "20429", retry_after=3)),
        (faults.ExpireCredentials(), Outcome(Verdict.ACCOUNT, "20003")),
        (faults.Refuse(21610), Outcome(Verdict.OPT_OUT, "21610")),
        (faults.Answer(502, html="<h1>Bad gateway</h1>"), Outcome(Verdict.UNKNOWN, "http_502")),
        (faults.DropAfterReading(), Outcome(Verdict.UNKNOWN, "connection_lost")),
    ],
)
async def test_a_fault_costs_one_request(make_twilio, simulator, fault, outcome):
    simulator.inject(fault)
    assert await make_twilio().send(delivery(), LONG) == outcome
    assert len(simulator.received) == 1


async def test_an_expired_text_does_not_leave(make_twilio, simulator):
    assert (await make_twilio().send(delivery(life=-1), LONG)).code == "expired_before_sending"
    assert not simulator.received


@pytest.mark.parametrize(
    ("status", "body", "verdict", "code"),
    [
        (400, {"code": 21211, "message": KOREAN}, Verdict.DEAD, "21211"),
        (400, {"code": "21614"}, Verdict.DEAD, "21614"),
        (400, {"code": 21408}, Verdict.ELSEWHERE, "21408"),
        (400, {"code": 21612}, Verdict.ELSEWHERE, "21612"),
        (400, {"code": 21606}, Verdict.ACCOUNT, "21606"),
        (400, {"code": 21609}, Verdict.ACCOUNT, "21609"),
        (400, {"code": 29999}, Verdict.PERMANENT, "29999"),
        (400, {"code": KOREAN[1:]}, Verdict.PERMANENT, "http_400"),
        (403, [], Verdict.ACCOUNT, "http_403"),
        (500, {"code": 20500}, Verdict.UNKNOWN, "20500"),
        (503, {"code": 20503}, Verdict.RETRY, "20503"),
        (201, {"status": "queued"}, Verdict.UNKNOWN, "http_201"),
        (
            201,
            {"sid": "SM" + "a" * 32, "status": "failed", "error_code": 21610},
            Verdict.OPT_OUT,
            "21610",
        ),
    ],
)
def test_answers_are_classified_by_code_and_then_by_status(status, body, verdict, code):
    assert answers.classify(Response(status, json.dumps(body).encode()), 0) == Outcome(
        verdict, code
    )


def signed(form, query=f"ticket={TICKET}", url=RECEIPT_URL, token=TOKEN):
    signature = RequestValidator(token).compute_signature(f"{url}?{query}" if query else url, form)
    return Webhook(query, {"x-twilio-signature": signature}, urlencode(form).encode())


@pytest.mark.parametrize(
    ("status", "code", "result"),
    [
        ("delivered", "", Result.DELIVERED),
        ("undelivered", "30003", Result.UNREACHABLE),
        ("undelivered", "30005", Result.UNREACHABLE),
        ("undelivered", "30007", Result.REJECTED),
        ("undelivered", "30008", Result.FAILED),
        ("undelivered", "39999", Result.FAILED),
        ("failed", "21610", Result.OPTED_OUT),
        ("failed", "21211", Result.UNREACHABLE),
        ("failed", "30001", Result.FAILED),
        ("failed", "", Result.FAILED),
        ("canceled", "", Result.REJECTED),
        ("queued", "", None),
        ("sent", "", None),
        ("something_new", "", None),
    ],
)
def test_only_a_final_status_is_a_receipt(status, code, result):
    found = StatusCallbacks(RECEIPT_URL, TOKEN).read(
        signed({"MessageStatus": status, "ErrorCode": code})
    )
    assert found == ([Receipt(TICKET, result, code or status)] if result else [])


def test_an_authentic_callback_may_be_anothers_or_senseless():
    callbacks = StatusCallbacks(RECEIPT_URL, TOKEN)
    assert callbacks.read(signed({"MessageStatus": "delivered"}, query="")) == []
    with pytest.raises(Unreadable):
        callbacks.read(signed({"Body": "STOP"}))


async def test_without_a_public_address_no_webhook_is_believed(make_twilio):
    with pytest.raises(NotAuthentic):
        make_twilio(auth_token=TOKEN).read_webhook(signed({"MessageStatus": "delivered"}))


WORDS = st.text(st.characters(codec="utf-8"), max_size=8)
FORMS = st.dictionaries(WORDS | st.sampled_from(["MessageStatus", "ErrorCode"]), WORDS, max_size=4)
PORTS = st.sampled_from(["", "", ":443", ":8443"])


@given(FORMS, PORTS, PORTS, st.sampled_from([None, None, "token", "path", "query", "form"]))
def test_twilios_validator_agrees_with_us(form, our_port, signed_port, forged):
    ours, theirs = (f"https://example.com{port}/receipts/a" for port in (our_port, signed_port))
    webhook = signed(
        form, url=theirs + "x" * (forged == "path"), token=TOKEN + "x" * (forged == "token")
    )
    if forged == "query":
        webhook = webhook._replace(query=f"ticket={Ticket.of(delivery(serial=2))}")
    if forged == "form":
        form = form | {"MessageStatus": "delivered"}
        webhook = webhook._replace(body=urlencode(form).encode())
    believed = True
    try:
        with suppress(Unreadable):
            StatusCallbacks(ours, TOKEN).read(webhook)
    except NotAuthentic:
        believed = False
    signature = webhook.headers["x-twilio-signature"]
    assert believed == RequestValidator(TOKEN).validate(f"{ours}?{webhook.query}", form, signature)
    assert believed == (not forged and signed_port in ("", our_port or ":443"))


ANY_TEXT = st.text(st.characters() | st.sampled_from("\ud800%&="))


@given(ANY_TEXT, st.none() | ANY_TEXT, st.binary() | st.just(b"a=1&" * 1000))
def test_junk_is_not_authentic(query, signature, body):
    headers = {} if signature is None else {"x-twilio-signature": signature}
    with pytest.raises(NotAuthentic):
        StatusCallbacks(RECEIPT_URL, TOKEN).read(Webhook(query, headers, body))


@given(WORDS | st.just("failed"), WORDS | st.from_regex(r"\d+") | st.just("9" * 5000))
def test_signed_junk_never_reaches_a_code(status, code):
    webhook = signed({"MessageStatus": status, "ErrorCode": code})
    found = StatusCallbacks(RECEIPT_URL, TOKEN).read(webhook)
    assert all(receipt.code == "failed" or int(receipt.code) < 1_000_000 for receipt in found)


async def test_a_callback_brings_the_ticket_back(make_twilio, simulator):
    receipts = []

    async def serve(reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        body = await reader.readexactly(int(headers["content-length"]))
        receipts.extend(twilio.read_webhook(Webhook(first.split()[1].split("?")[1], headers, body)))
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1") as server:
        twilio = make_twilio(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/receipts/t")
        text = delivery()
        sid = (await twilio.send(text, LONG)).vendor_id
        await until(lambda: receipts)
    assert receipts == [Receipt(Ticket.of(text), Result.DELIVERED, "delivered", vendor_id=sid)]


async def sent_and_settled(twilio, simulator, count):
    texts = [delivery(to=f"+82101234{serial:04}", serial=serial) for serial in range(count)]
    outcomes = await asyncio.gather(*(twilio.send(text, LONG) for text in texts))
    await until(lambda: simulator.received[-1].content.result)
    return [
        Awaited(Ticket.of(text), "twilio", outcome.vendor_id, "sms", "bulk", text.address, at)
        for text, outcome in zip(texts, outcomes, strict=True)
        for at in [next(r.at for r in simulator.received if r.token == text.address)]
    ]


@pytest.mark.parametrize(("count", "requests"), [(4, 4), (100, 2)])
async def test_a_poll_fetches_a_few_and_lists_many(
    make_twilio, simulator, monkeypatch, count, requests
):
    monkeypatch.setattr(polling, "PAGE_SIZE", 50)
    simulator.inject(faults.NeverReport(tokens={"+821012340000"}))
    simulator.inject(faults.FailDelivery(30005, tokens={"+821012340001"}))
    twilio = make_twilio()
    awaited = await sent_and_settled(twilio, simulator, count)
    results = {receipt.ticket: receipt.result for receipt in await twilio.poll(awaited, LONG)}
    assert results.pop(awaited[1].ticket) is Result.UNREACHABLE
    assert results == {each.ticket: Result.DELIVERED for each in awaited[2:]}
    assert simulator.counts.lookups == requests


async def test_a_poll_is_bounded_and_in_the_end_reaches_all(make_twilio, simulator, monkeypatch):
    monkeypatch.setattr(polling, "PAGE_SIZE", 1)
    monkeypatch.setattr(polling, "MAX_FETCHES", 10)
    twilio = make_twilio()
    awaited = await sent_and_settled(twilio, simulator, 40)
    assert len(await twilio.poll(awaited, LONG)) == simulator.counts.lookups == 15
    seen = Counter()

    async def has_seen_all():
        seen.update(receipt.ticket for receipt in await twilio.poll(awaited, LONG))
        return len(seen) == len(awaited)

    await until(has_seen_all)


async def test_a_poll_passes_over_what_twilio_does_not_know(make_twilio, simulator):
    twilio = make_twilio()
    (known,) = await sent_and_settled(twilio, simulator, 1)
    odd_ids = [None, "../../Calls", *(f"SM{number:032}" for number in range(10))]
    others = [msgspec.structs.replace(known, vendor_id=sid, ticket=TICKET) for sid in odd_ids]
    assert [r.ticket for r in await twilio.poll([*others, known], LONG)] == [known.ticket]
    assert simulator.counts.lookups == 11


@pytest.mark.parametrize(
    "fault", [faults.Throttle(lookups=True), faults.Answer(200, html="<p>", lookups=True)]
)
async def test_a_poll_stops_when_twilio_fails(make_twilio, simulator, caplog, fault):
    twilio = make_twilio()
    awaited = await sent_and_settled(twilio, simulator, 30)
    simulator.inject(fault)
    assert await twilio.poll(awaited, LONG) == []
    assert simulator.counts.lookups <= 1 + polling.FETCHES_AT_ONCE
    assert caplog.messages == ["could not poll Twilio for receipts"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"account_sid": TOKEN}, "account_sid must be AC"),
        ({"auth_token": f"{TOKEN}\n"}, "auth_token must be"),
        ({"api_secret": TOKEN}, "go together"),
        ({"sender": None}, "sender or messaging_service_sid"),
        ({"sender": "010-1234-5678"}, "sender must be"),
        ({"url": "http://twilio.example.com"}, "https"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(change, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        TwilioSettings(**SETTINGS | change)
    assert TOKEN not in str(refusal.value)


def test_a_public_address_that_twilio_would_refuse_stops_start_up():
    with pytest.raises(BadCredentials, match="underscore"):
        StatusCallbacks("https://pabal_1.example.com/receipts/twilio", TOKEN)


def test_settings_never_show_a_secret():
    settings = TwilioSettings(**SETTINGS, api_key="SK" + "0" * 32, api_secret=TOKEN)
    assert TOKEN not in f"{settings} {settings!r} {pretty_repr(settings)}"
