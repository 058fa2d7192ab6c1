"""What is packed into shared records comes out of them unchanged."""

import random
from collections import Counter

import pytest
from msgspec import Raw, json
from msgspec.json import encode
from msgspec.structs import replace

from pabal.domain import ids
from pabal.domain.messages import Content, Message
from pabal.domain.shared_records import (
    MAX_BYTES,
    SharedRecordPacker,
    decode_deliveries,
    decode_messages,
)

TEXTS = [Content(body="주문"), Content(title='"\\', data={"k": "v"}), Content(body="x" * 9000)]


def request(rng, serials):
    """Messages that differ only in id, recipient and content."""
    first = Message(1, "", rng.choice("ab"), "push", "bulk", "user", "", TEXTS[0], 9.5, shared=True)
    texts = rng.sample(TEXTS, rng.randint(1, 3))
    return [
        replace(first, id=ids.message_id(7, serial), to=f"ü{serial}", content=rng.choice(texts))
        for serial in serials
    ]


def requests(rng):
    start = rng.getrandbits(60)
    for _ in range(rng.randint(1, 20)):
        serials = range(start, start := start + rng.choice([1, 1, 30, 600]))
        yield request(rng, serials[:: rng.choice([1, 3])])


def unpacked(packer, decode, expand, **options):
    found = Counter()
    for common, _, value in packer.pack(**options):
        record = decode(value)
        members = expand(record)
        assert len(value) <= MAX_BYTES
        assert len(members) == record.count
        assert {member.log_key() for member in members} == {common.log_key()}
        found.update(map(encode, members))
    return found


@pytest.mark.parametrize("seed", range(10))
def test_messages_come_back_as_they_were(seed):
    packer, given = SharedRecordPacker(), Counter()
    for messages in requests(random.Random(seed)):
        packer.add_all(messages, "")
        given.update(map(encode, messages))
    assert unpacked(packer, decode_messages, lambda record: record.messages()) == given


@pytest.mark.parametrize("seed", range(10))
def test_deliveries_come_back_as_they_were(seed):
    rng, packer, given = random.Random(seed), SharedRecordPacker(), Counter()
    for messages in requests(rng):
        resolved = [
            (
                replace(message, carrier=rng.choice([None, "kt"])),
                [(rng.choice(["android", "ios"]), f"{n} {message.to}") for n in range(devices)],
            )
            for message in messages
            for devices in [rng.choice([0, 1, 1, 3])]
        ]
        packer.add_resolved(resolved)
        given.update(
            encode(message.delivery_to(*to, len(addresses), resolved_at=3.0))
            for message, addresses in resolved
            for to in addresses
        )
    assert unpacked(packer, decode_deliveries, lambda r: r.deliveries(), resolved_at=3.0) == given


def test_a_damaged_record_raises_value_error_or_gives_well_formed_messages():
    rng, packer = random.Random(1), SharedRecordPacker()
    packer.add_all([replace(m, content=rng.choice(TEXTS[:2])) for m in request(rng, range(5))], "x")
    [(_, _, value)] = packer.pack()
    refused = 0
    for _ in range(3000):
        at = rng.randrange(len(value))
        noise = bytes(rng.choices(b'0129,"[]A=', k=rng.randrange(3)))
        try:
            record = decode_deliveries(value[:at] + noise + value[at + rng.randrange(9) :])
            messages = [delivery.message for delivery in record.deliveries()]
        except ValueError:
            refused += 1
        else:
            assert all(ids.is_message_id(message.id) for message in messages)
    assert 1500 < refused < 3000
    with pytest.raises(ValueError, match="missing"):
        replace(record, recipients=Raw(b'{"serials":"","to":[],"contents":[]}')).deliveries()


def test_overrides_that_are_equal_only_in_python_stay_apart():
    [first] = request(random.Random(0), [0])
    messages = [
        replace(
            first, id=ids.message_id(7, serial), content=Content(apns={"payload": {"k": value}})
        )
        for serial, value in enumerate([1, True, 1.0, 1.0])
    ]
    packer = SharedRecordPacker()
    packer.add_all(messages, "")
    found = unpacked(packer, decode_messages, lambda record: record.messages())
    assert found == Counter(map(encode, messages))


@pytest.mark.parametrize(
    "damage", [{"content_indexes": None}, {"addresses": []}, {"to": ["u"], "serials": "AA=="}]
)
def test_lists_that_do_not_cover_every_recipient_are_refused(damage):
    first, second = request(random.Random(0), [0, 1])
    packer = SharedRecordPacker()
    packer.add_all([first, replace(second, content=Content(body="Only for you"))], "x")
    [(_, _, value)] = packer.pack()
    record = decode_deliveries(value)
    recipients = Raw(encode(json.decode(record.recipients) | damage))
    with pytest.raises(ValueError, match="missing"):
        replace(record, recipients=recipients).deliveries()
