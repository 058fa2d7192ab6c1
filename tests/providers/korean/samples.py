"""Deliveries and settings for the Korean vendors' tests."""

import asyncio
import itertools
import time
from pathlib import Path

import msgspec
import pytest

from pabal.domain import ids
from pabal.domain.messages import AlimTalk, Content, Message
from pabal.domain.receipts import Awaited, Ticket
from pabal.providers.nhn import Nhn
from pabal.providers.solapi import Solapi

LONG = 30
TEXT = Content(body="주문이 곧 도착합니다")
TALK = Content(
    body="민지님, 주문이 곧 도착합니다",
    alimtalk=AlimTalk({"solapi": "KA01TP1", "nhn": "arrival"}, {"name": "민지"}),
)
ADAPTERS = {"solapi": Solapi, "nhn": Nhn}
COMMON = {"sender": "02-1588-1234", "webhook_secret": "hush-hook", "url": "https://127.0.0.1:9"}
TABLES = {
    "solapi": COMMON | {"api_key": "hush-key", "api_secret": "hush-secret", "pf_id": "KA01PF1"},
    "nhn": COMMON
    | {"app_key": "hush-1", "secret_key": "hush-2"}
    | {"alimtalk_app_key": "hush-3", "alimtalk_secret_key": "hush-4", "sender_key": "hush-5"},
}

_serials = itertools.count(1)


def settings_of(name, table):
    table = {key: value for key, value in table.items() if value is not None and key != "type"}
    return msgspec.convert(table, ADAPTERS[name].settings_type, dec_hook=lambda _, text: Path(text))


def adapter_of(name, table):
    return ADAPTERS[name](name, settings_of(name, table), None)


def delivery(content=TEXT, *, address=None, ttl=600):
    """To a number of its own, unless one is given."""
    serial, now = next(_serials), time.time()
    address = address or f"+8210{20_000_000 + serial}"
    channel = "alimtalk" if content.alimtalk else "sms"
    message_id = ids.message_id(int(now * 1000), serial)
    message = Message(1, message_id, "shop", channel, "bulk", "phone", address, content, now + ttl)
    return message.delivery_to(channel, address)


def awaited(sent, vendor_id, sent_at=None):
    return Awaited(
        ticket=Ticket.of(sent),
        provider="vendor",
        vendor_id=vendor_id,
        channel=sent.message.channel,
        lane=sent.message.lane,
        address=sent.address,
        sent_at=sent_at or time.time(),
    )


def send_all(adapter, deliveries, time_limit=LONG):
    return asyncio.gather(*(adapter.send(one, time_limit) for one in deliveries))


def only(*routes):
    return pytest.mark.parametrize("route", routes)
