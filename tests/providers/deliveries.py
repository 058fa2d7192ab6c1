"""Deliveries and providers for the adapters' tests."""

import asyncio
import itertools
import time
from collections import Counter
from pathlib import Path

import msgspec

from pabal.domain import ids
from pabal.domain.messages import Content, Message
from pabal.providers.registry import vendor_type

LONG = 30
"""A time limit that no healthy call reaches."""
HELLO = Content(title="주문", body="On the way")

_serials = itertools.count(1)


def delivery(content=HELLO, *, lane="realtime", address=None, expires_at=None):
    """To a token of its own, which both vendors accept."""
    serial = next(_serials)
    address = f"{serial:064x}" if address is None else address
    expires_at = time.time() + 600 if expires_at is None else expires_at
    message_id = ids.message_id(1_800_000_000_000, serial)
    message = Message(1, message_id, "shop", "push", lane, "user", "u", content, expires_at)
    return message.delivery_to("route", address)


def provider_from(table):
    table = dict(table)
    kind = table.pop("type")
    adapter = vendor_type(kind)
    settings = msgspec.convert(table, adapter.settings_type, dec_hook=lambda _, path: Path(path))
    return adapter(kind, settings, None)


def start(provider, count, time_limit=LONG):
    """Begins `count` sends. Await it for their outcomes."""
    return asyncio.gather(*(provider.send(delivery(), time_limit) for _ in range(count)))


def tally(outcomes):
    return Counter(outcome.code or "sent" for outcome in outcomes)
