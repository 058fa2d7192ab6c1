"""The events topic's records, in JSON and as columns."""

import random
from pathlib import Path

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import DecodeError, json
from msgspec.structs import replace

from pabal.domain.events import AcceptedRun, EventBatch, Status, TokenRetirement
from pabal.domain.masking import masked
from pabal.domain.messages import Content
from pabal.framework.event_records import decode_events, encode_events
from pabal.infra.sql.columns import recipient_digest
from tests.history.samples import NOW, accepted, id_at, message_id, step
from tests.history.test_store import messages, steps

TOKENS = [f"{number:064x}" for number in range(20)]
SAMPLE = Path(__file__).parent / "event_columns.bin"


def read(values):
    found = []
    for record in map(decode_events, values):
        found += [*record.batch.accepted, *record.batch.steps, *record.batch.retirements]
        found += [event for each in record[1:] if each for event in each.events()]
    return found


def run_of(serials, kind, to, **fields):
    shared = {"caller": "shop", "app": "default", "channel": "push", "lane": "bulk"}
    ids = [*map(message_id, serials)]
    return AcceptedRun(ids=ids, to=to, kind=kind, expires_at=NOW, **shared | fields)


def varied_steps():
    return [
        step(n, delivery_id=n**9, at=NOW + n / 7, vendor_id=f"id-{n**3:x}" if n % 5 else None)
        for n in range(40)
    ]


@settings(max_examples=30)
@given(
    st.lists(messages, min_size=1, max_size=4),
    st.lists(steps, min_size=1, max_size=4),
    st.randoms(use_true_random=True),
)
def test_any_events_come_back_from_columns(some_messages, some_steps, rng):
    keys = [id_at(NOW + rng.randrange(2), rng.randrange(600)) for _ in range(19)] + ["ab" * 16]
    events = [replace(rng.choice(some_messages), id=key) for key in keys]
    events += [replace(rng.choice(some_steps), message_id=key) for key in keys]

    values = encode_events(events)

    assert [value[0] for value in values] == [2, 2]
    assert read(values) == events


@pytest.mark.parametrize("size", [1, 20])
def test_a_run_stands_for_a_message_to_each_recipient_with_tokens_masked(size):
    runs = [
        run_of(range(size), "apns", TOKENS[:size]),
        run_of([50, 51], "user", ["u-1", "u-2"], reference="r"),
    ]

    assert read(encode_events(runs)) == [
        *(
            accepted(n, kind="apns", to=masked(to), token_digest=recipient_digest("apns", to))
            for n, to in enumerate(TOKENS[:size])
        ),
        accepted(50, reference="r"),
        accepted(51, to="u-2", reference="r"),
    ]


def test_contents_that_only_compare_equal_stay_apart():
    events = [accepted(n, content=Content(apns={"badge": n % 2 == 0 or 1})) for n in range(20)]

    assert json.encode(read(encode_events(events))) == json.encode(events)


def test_a_reader_of_json_alone_reads_a_few_events_and_refuses_columns():
    retirement = TokenRetirement(app="default", kind="fcm", token="t", dead_at=NOW)
    few, columns = encode_events([*varied_steps(), accepted(1), retirement])

    assert json.decode(few, type=EventBatch) == EventBatch(1, [accepted(1)], [], [retirement])
    with pytest.raises(DecodeError):
        json.decode(columns, type=EventBatch)


def test_a_stored_record_of_columns_is_still_read():
    assert read([SAMPLE.read_bytes()]) == varied_steps()


def test_a_value_out_of_range_is_refused():
    [value] = encode_events([step(n, status=Status.SENT, at=n - 1.0) for n in range(20)])

    with pytest.raises(ValueError, match=">= 0"):
        decode_events(value)


def test_a_damaged_record_is_refused_or_gives_valid_events():
    rng, [value] = random.Random(1), encode_events(varied_steps())
    refused = 0
    for _ in range(500):
        damaged = bytearray(zstandard.decompress(value[1:]))
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            record = decode_events(value[:1] + zstandard.compress(bytes(damaged)))
        except ValueError:
            refused += 1
        else:
            assert record.steps is None or len(record.steps.events()) == 40
    assert refused > 50
    with pytest.raises(ValueError, match="decompressed"):
        decode_events(value[:-9])
