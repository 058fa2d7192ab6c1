"""The stored form of log records. A change that breaks these breaks users' topics."""

import pytest
from msgspec import ValidationError
from msgspec.json import decode
from msgspec.structs import replace

from pabal.delivery.records import RecordBuilder
from pabal.domain.events import AcceptedMessage, EventBatch, Status, TokenRetirement
from pabal.domain.messages import Content, Delivery, Message
from pabal.domain.outcomes import Verdict
from pabal.framework.event_records import decode_events
from pabal.framework.topics import Topics
from tests.support.events import make_event

TOPICS = Topics("pabal")
RECORDS = RecordBuilder(TOPICS)
ID = "01a2ce8bd400123456789abcde000000"
MESSAGE = Message(1, ID, "orders", "push", "bulk", "user", "u-17", Content(body="안녕"), 1600.5)
MESSAGE_V1 = (
    f'{{"v":1,"id":"{ID}","caller":"orders","channel":"push","lane":"bulk","kind":"user",'
    '"to":"u-17","content":{"body":"안녕"},"expires_at":1600.5}'
)


def test_version_1_of_a_message():
    assert RECORDS.to_resolve(MESSAGE).value.decode() == MESSAGE_V1
    assert decode(MESSAGE_V1, type=Message) == MESSAGE


def test_version_1_of_a_delivery():
    stored = (
        f'{{"v":1,"id":7,"message":{MESSAGE_V1},"route":"ios","address":"ab12","siblings":2,'
        '"generation":1,"attempts":3,"not_before":1010.0}'
    )
    assert decode(stored, type=Delivery) == Delivery(1, 7, MESSAGE, "ios", "ab12", 2, 1, 3, 1010)


def test_version_1_of_events():
    stored = f"""{{"v":1,
        "accepted":[["{ID}","orders","default","push","bulk","user","u-17",1600.5,"ref",null]],
        "steps":[["{ID}",7,1000.0,"sent",true,null,"ios","…12",2,"sent",null,"abc",31,
            "push",false,null,"realtime",null,null,null]],
        "retirements":[["default","apns","ab12",999.0,"Unregistered",null]]}}"""
    assert decode(stored, type=EventBatch) == EventBatch(
        1,
        [
            AcceptedMessage(
                id=ID,
                caller="orders",
                app="default",
                channel="push",
                lane="bulk",
                kind="user",
                to="u-17",
                expires_at=1600.5,
                reference="ref",
            )
        ],
        [
            make_event(
                ID,
                7,
                1000,
                Status.SENT,
                True,
                reason=None,
                provider="ios",
                address="…12",
                siblings=2,
                verdict=Verdict.SENT,
                code=None,
                vendor_id="abc",
                duration_ms=31,
            )
        ],
        [
            TokenRetirement(
                app="default", kind="apns", token="ab12", dead_at=999, code="Unregistered"
            )
        ],
    )


def test_fields_of_a_later_release_are_ignored_but_a_later_version_is_not_misread():
    assert decode(MESSAGE_V1.replace('"v":1', '"v":1,"new":[]'), type=Message) == MESSAGE
    later = '{"v":1,"new":1,"retirements":[["a","fcm","t",1,null,null,0,null,null,"",true,"new"]]}'
    assert decode(later, type=EventBatch).retirements == [
        TokenRetirement(app="a", kind="fcm", token="t", dead_at=1)
    ]
    with pytest.raises(ValidationError):
        decode(MESSAGE_V1.replace('"v":1', '"v":3'), type=Message)


def test_an_ordered_message_keeps_one_key_in_every_topic_and_others_share_none():
    ordered = replace(MESSAGE, ordering_key="order-1")
    keys = {RECORDS.to_send(ordered.delivery_to("ios", token)).key for token in "ab"}
    assert keys == {RECORDS.to_resolve(replace(ordered, id="f" * 32)).key}
    assert keys != {RECORDS.to_resolve(replace(ordered, caller="other")).key}
    assert len({RECORDS.to_send(MESSAGE.delivery_to("ios", token)).key for token in "ab"}) == 2


@pytest.mark.parametrize(("wait", "tier"), [(-1, "10s"), (10, "10s"), (60, "2m"), (1800, "30m")])
def test_a_retry_waits_with_others_of_its_length(wait, tier):
    delivery = replace(MESSAGE.delivery_to("ios", "a"), not_before=1000 + wait)
    assert RECORDS.to_retry(delivery, now=1000).topic == f"pabal.retry.bulk.{tier}"


def test_many_large_events_are_split_into_records_that_kafka_takes():
    content = Content(body="x" * 4000)
    events = [
        AcceptedMessage(
            id=ID,
            caller="orders",
            app="default",
            channel="push",
            lane="bulk",
            kind="user",
            to=f"u-{n}",
            expires_at=1600,
            reference=None,
            content=content,
        )
        for n in range(1000)
    ]
    records = TOPICS.to_history(events)
    assert max(len(record.value) for record in records) < 1_000_000
    assert [
        e for record in records for e in decode_events(record.value).accepted.events()
    ] == events
