"""The log as 0.1.0 wrote it. The samples are 0.1.0's, and are never regenerated."""

import asyncio

from msgspec import Raw, Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from pabal.consumer import offset_map
from pabal.consumer.testing import record
from pabal.dead_letters.parsing import parse_dead_letter
from pabal.delivery.records import RecordBuilder
from pabal.domain import ids
from pabal.domain.receipts import Ticket
from pabal.framework.event_records import EventRecord, decode_events
from pabal.framework.topics import Topics
from pabal.log import Produce
from pabal.log.interface import Partition
from tests.formats import values as was
from tests.formats.values import NOW, SAMPLES
from tests.log.support import Member


class Stored(Struct):
    name: str
    topic: str
    key: str | None
    value: Raw


RECORDS = Decoder(Stored).decode_lines((SAMPLES / "records.jsonl").read_bytes())


def read(log, group, topic, count):
    """The group's checkpoint, and the records from there on."""
    with Member(log.group(group), topic) as member:
        return member.checkpoints[Partition(topic, 0)], member.read(topic, count)


def test_each_record_is_read_whole_by_the_stage_of_its_topic(stages):
    decoders = {topic: decode for topic, (_, decode) in stages.items()}
    decoders["pabal.events"] = decode_events  # Its handler decodes.
    assert {each.name: decoders[each.topic](bytes(each.value)) for each in RECORDS} == {
        "message": was.MESSAGE,
        "unordered message": was.UNORDERED.message,
        "delivery": was.DELIVERY,
        "retry": was.UNORDERED,
        "scheduled": was.SCHEDULED,
        "held": was.HELD,
        "plan": was.PLAN,
        "miss": was.MISS,
        "receipts": was.RECEIPTS,
        "events": EventRecord(was.EVENTS),
        "changed": was.CHANGED,
    }


def test_every_topic_is_read_in_the_group_that_has_its_checkpoints(stages):
    groups = {"events": "history", "callbacks": "callbacks", "dead-letters": "dead-letters"}
    for lane in ("realtime", "bulk", "ad"):
        for stage in ("resolve", "schedule", "receipts", "fallback"):
            groups[f"{stage}.{lane}"] = f"{stage}.{lane}"
        groups |= {f"send.{lane}.{route}": f"send.{lane}" for route in ("sms", "alimtalk")}
        groups |= {f"retry.{lane}.{tier}": f"retry.{lane}" for tier in ("10s", "2m", "30m")}
    for topic, group in groups.items():
        assert stages[f"pabal.{topic}"][0] == f"pabal.{group}"


def test_a_new_record_gets_the_key_of_the_old_one_that_it_must_follow():
    builder = RecordBuilder(Topics("pabal"))
    places = {each.name: (each.topic, each.key) for each in RECORDS}
    for name, new in {
        "message": builder.to_resolve(was.MESSAGE),
        "unordered message": builder.to_resolve(was.UNORDERED.message),
        "delivery": builder.to_send(was.DELIVERY),
        "retry": builder.to_retry(was.UNORDERED, NOW),
        "plan": builder.to_fallback("bulk", was.PLAN),
        "miss": builder.to_fallback("bulk", was.MISS),
    }.items():
        assert (new.topic, new.key.decode()) == places[name]


def test_a_ticket_that_a_vendor_still_holds_names_its_delivery():
    text = "03bb2cc3d800123456789abcde0030e5494c38edbf633cc0f48659591"
    assert Ticket.parse(text) == Ticket.of(was.DELIVERY) == was.TICKET
    assert str(was.TICKET) == text
    assert ids.delivery_id(was.ID, "alimtalk", was.PHONE, generation=1) == was.DELIVERY_ID


async def test_the_embedded_log_goes_on_from_its_checkpoint_and_its_end(backends):
    await backends.log.append([Produce("pabal.events", b"new")])
    checkpoint, messages = await asyncio.to_thread(
        read, backends.log, "pabal.history", "pabal.events", 4
    )
    assert offset_map.decode(*checkpoint) == offset_map.OffsetMap(1, ((2, 3),))
    assert [(each.offset(), each.key(), each.value()) for each in messages] == [
        (1, b"k", None),
        (2, None, b"2"),
        (3, None, b"3"),
        (4, None, b"new"),
    ]


async def test_a_dead_letter_in_the_log_tells_where_and_why_it_died(backends):
    _, [dead] = await asyncio.to_thread(read, backends.log, "any", "pabal.dead-letters", 1)
    assert dead.timestamp()[1] == NOW * 1000
    copy = record(dead.value(), key=dead.key(), headers=dict(dead.headers()))
    letter, original, delivery = parse_dead_letter(copy, "pabal", NOW)
    assert replace(letter, died_at=NOW) == was.LETTER
    assert (original.headers, delivery) == ([("own", b"1")], was.DELIVERY)
