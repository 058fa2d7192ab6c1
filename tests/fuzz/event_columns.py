"""A record of the events topic that holds columns, before its compression."""

import tracemalloc

import zstandard
from msgspec import json, msgpack

from pabal.domain.events import Status
from pabal.domain.messages import Content
from pabal.framework.event_records import decode_events, encode_events
from tests.history.samples import NOW, accepted, step

CODEC = msgpack
_MOST_MEMORY = 64 << 20


def seeds():
    content = Content(body="주문", data={"k": "v"})
    statuses = [Status.SENT, Status.FAILED, Status.RETRYING]
    groups = [
        [accepted(n, to=f"u-{n}") for n in range(20)],
        [
            accepted(n, content=content, send_at=NOW + n, reference="r" * n, campaign="c")
            for n in range(16)
        ],
        [step(n, delivery_id=n**9, at=NOW + n / 7, vendor_id=f"id-{n**3:x}") for n in range(20)],
        [step(n, status=statuses[n % 3], waited_ms=n, channel="sms") for n in range(16)],
    ]
    return [zstandard.decompress(value[1:]) for each in groups for value in encode_events(each)]


def decoded(data):
    """Return the record, or None if it is refused."""
    try:
        return decode_events(b"\x02" + zstandard.compress(data))
    except (ValueError, RecursionError):
        return None


def check(data):
    tracemalloc.start()
    try:
        record = decoded(data)
        assert tracemalloc.get_traced_memory()[1] < _MOST_MEMORY
    finally:
        tracemalloc.stop()
    if record is None:
        return False
    for columns in filter(None, (record.accepted, record.steps)):
        events = columns.events()
        assert len(events) == len(columns)
        # History stores them again, as its blocks.
        again = columns.decode(columns.shape, columns.encode())
        assert json.encode(again.events()) == json.encode(events)
    return True
