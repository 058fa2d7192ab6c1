import base64
import random
from contextlib import suppress
from itertools import accumulate

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from pabal.consumer.backlog import MAX_BACKLOGS, digest_of
from pabal.consumer.offset_map import (
    METADATA_BUDGET,
    BacklogKind,
    OffsetMap,
    StoredBacklog,
    UnreadableMap,
    decode,
    encode,
)

SMALL = OffsetMap(100, ((101, 102), (104, 105)))
TWO_BYTES = OffsetMap(1000, ((1001, 1003), (1004, 1008), (1010, 1016), (1017, 1018)))
ODD_ONES = OffsetMap(200, tuple((n, n + 1) for n in range(201, 4200, 2)))

AS_JAVA_WRITES = [
    ("bAAFEgA=", SMALL),
    ("bAAS9vwCAA==", TWO_BYTES),
    ("bgADAfEAAQHz", OffsetMap(5000, ((5003, 5500), (5501, 6000)))),
    ("ZQAAAAEAAJxA", OffsetMap(7_000_000, ((7_000_001, 7_040_001),))),
    ("", OffsetMap(0)),
]
AS_JAVA_ALSO_READS = [
    ("bwAAAAUSAA==", SMALL),
    ("bgABAAEAAgAB", SMALL),
    ("ZQAAAAEAAAABAAAAAgAAAAE=", SMALL),
    ("bgABAAIAAQAEAAIABgABAAE=", TWO_BYTES),
    ("Sii1L/0AWE0AABAAAQEAO1/vsA==", ODD_ONES),
    ("YSi1L/0AWF0AACAPoKoAAQDwKhgC", ODD_ONES),
    ("cCi1L/0AWGUAACAAAAABAQB5ft4RAQ==", ODD_ONES),
    ("cyi1L/0AWG0AADAAAA+gqgABAPAq0AI=", ODD_ONES),
    ("bgAA", OffsetMap(42)),
    ("bgAA", OffsetMap(0)),
    ("bAAAAA==", OffsetMap(42)),
    ("bAAFEgA", SMALL),
    ("bAAFEg==", SMALL),
    ("bgAAAAMAAgAB", OffsetMap(100, ((100, 103), (105, 106)))),
    ("bgABAAIAAw==", OffsetMap(100, ((101, 103),))),
    ("bgABf/8AAAAF", OffsetMap(100, ((101, 32873),))),
]


def spell(payload):
    return base64.b64encode(payload).decode()


def from_runs(base, runs):
    edges = list(accumulate(runs, initial=base))[1:]
    return OffsetMap(base, tuple(zip(edges[::2], edges[1::2], strict=False)))


def coin_tosses(count):
    chance = random.Random(7)
    return from_runs(5, [1 + int(chance.expovariate(0.7)) for _ in range(count)])


runs = st.integers(1, 9) | st.sampled_from([32_767, 32_768, 2_000_000])
maps = st.builds(
    lambda base, first, rest: from_runs(base, [first, *rest]),
    st.integers(0, 2**50),
    st.integers(0, 3),
    st.lists(runs, max_size=60),
)


@pytest.mark.parametrize(("metadata", "state"), [*AS_JAVA_WRITES, *AS_JAVA_ALSO_READS])
def test_every_form_is_read(metadata, state):
    assert decode(state.base, metadata) == decode(state.base, metadata + "\0") == state


@pytest.mark.parametrize(("metadata", "state"), AS_JAVA_WRITES)
def test_small_maps_are_written_byte_for_byte_as_java_does(metadata, state):
    assert encode(state) == metadata


@pytest.mark.parametrize(
    "metadata",
    [
        '{"owner": "someone else"}',
        "test",
        "한글",
        "bAAFEgA=\n",
        spell(b"\x01" + bytes(8)),
        spell(b"L\x01"),
        spell(b"l\x00"),
        spell(b"l\xff\xff\xff"),
        spell(b"n\x00\x01\x9c\x40"),
        spell(b"n\x00\x01\x00"),
        spell(b"Jnot a frame"),
        spell(b"J" + zstandard.compress(b"\x00\x01" * 400)[:-2]),
        spell(b"J" + zstandard.compress(bytes(10_000_000))),
        spell(b"J" + zstandard.ZstdCompressor(write_content_size=False).compress(bytes(10**7))),
    ],
    ids=lambda metadata: metadata[:12],
)
def test_foreign_damaged_and_bloated_metadata_is_refused(metadata):
    with pytest.raises(UnreadableMap):
        decode(100, metadata)


@given(maps)
def test_a_map_reads_back_as_written(state):
    assert decode(state.base, encode(state)) == state


@given(maps, st.integers(0, 120))
def test_a_map_over_budget_keeps_its_lowest_ranges(state, budget):
    metadata = encode(state, budget)
    kept = decode(state.base, metadata).done
    assert len(metadata) <= budget
    assert kept == state.done[: len(kept)]
    assert kept or budget < 12 or not state.done


@given(st.sampled_from(b"laosnJep"), st.binary(max_size=40), st.booleans())
def test_any_bytes_give_a_sound_map_or_a_refusal(magic, body, compressed):
    with suppress(UnreadableMap):
        state = decode(
            9, spell(bytes([magic]) + (zstandard.compress(body) if compressed else body))
        )
        edges = [8, *(edge for each in state.done for edge in each)]
        assert edges == sorted(set(edges))


def test_compression_is_used_only_to_fit():
    wide = from_runs(0, [1] * 100_000)
    assert base64.b64decode(encode(ODD_ONES))[:1] == b"l"
    assert base64.b64decode(encode(wide))[:1] in b"sJ"
    assert decode(0, encode(wide)) == wide


def test_a_map_of_noise_is_cut_where_the_budget_ends():
    state = coin_tosses(60_000)
    metadata = encode(state)
    kept = decode(state.base, metadata)
    assert METADATA_BUDGET - 8 <= len(metadata) <= METADATA_BUDGET
    assert kept.done == state.done[: len(kept.done)]
    assert kept.end - kept.base > 24_280


def test_what_no_form_can_reach_is_left_out():
    state = OffsetMap(0, ((1, 2), (2**31, 2**31 + 1)))
    assert decode(0, encode(state)).done == ((1, 2),)


DEAD_KEY = StoredBacklog(
    BacklogKind.KAFKA_KEY, digest_of(BacklogKind.KAFKA_KEY, b"a"), 13, 990, 200
)
WITH_A_BACKLOG = OffsetMap(13, ((13, 1000), (1001, 1002)), (DEAD_KEY,))


def test_the_backlog_form_and_its_digests_do_not_change():
    assert encode(WITH_A_BACKLOG) == "S9sHAQC5bQYH26wA0QfIAWwAAgIA"
    assert decode(13, "S9sHAQC5bQYH26wA0QfIAWwAAgIA") == WITH_A_BACKLOG
    assert digest_of(BacklogKind.KEY_OF_TENANT, ("팀", 7)).hex() == "d6b16202a003"


def test_the_most_backlogs_fit_beside_thousands_of_offsets():
    recent = coin_tosses(2500)
    far = 10**8
    backlogs = [
        DEAD_KEY._replace(start=n * 10**5, end=far, records=10**6) for n in range(MAX_BACKLOGS)
    ]
    done = tuple((start + far, end + far) for start, end in recent.done)
    state = OffsetMap(recent.base + far, done).with_backlogs(backlogs)
    assert decode(0, encode(state)) == state


@pytest.mark.parametrize("length", range(1, 15))
def test_a_backlog_that_is_cut_off_is_unreadable(length):
    payload = base64.b64decode(encode(WITH_A_BACKLOG))[:length]
    with pytest.raises(UnreadableMap):
        decode(13, base64.b64encode(payload).decode())


def test_finishing_one_record_keeps_the_rest_of_the_map():
    plain = OffsetMap(10, ((11, 13), (14, 15)))
    assert plain.with_finished(10) == OffsetMap(13, ((14, 15),))
    assert plain.with_finished(13) == OffsetMap(10, ((11, 15),))
    assert plain.with_finished(20) == OffsetMap(10, ((11, 13), (14, 15), (20, 21)))
    assert WITH_A_BACKLOG.with_finished(1000) == OffsetMap(13, ((13, 1002),), (DEAD_KEY,))
    rest = DEAD_KEY._replace(start=14, records=199)
    assert WITH_A_BACKLOG.with_finished(13) == OffsetMap(14, ((14, 1000), (1001, 1002)), (rest,))
    for state, offset in ((plain, 9), (plain, 12), (WITH_A_BACKLOG, 500)):
        with pytest.raises(ValueError, match=f"offset {offset} is finished"):
            state.with_finished(offset)
