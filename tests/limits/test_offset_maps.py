"""Commit metadata may be anyone's, so the decoder is given damaged frames and bombs."""

import base64
import struct
import tracemalloc
from contextlib import suppress

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from pabal.consumer.offset_map import UnreadableMap, decode

LARGEST_BODY = 2 << 20
FORMS = [(b"l", b"a", "h"), (b"o", b"s", "i"), (b"n", b"J", "h"), (b"e", b"p", "i")]
BOMBS = {
    b"s": struct.pack(">i", 2**31 - 1) + b"\x55" * (LARGEST_BODY - 4),
    b"J": b"\x00\x01" * (LARGEST_BODY // 2),
    b"p": b"\x00\x00\x00\x01" * LARGEST_BODY,
    b"a": b"\x7f\xff" + b"\x55" * 4 * LARGEST_BODY,
}


def spelt(payload):
    return base64.b64encode(payload).decode()


def frame(body, states_size):
    return zstandard.ZstdCompressor(write_content_size=states_size).compress(body)


@pytest.mark.parametrize("states_size", [True, False])
@pytest.mark.parametrize("magic", BOMBS)
def test_a_small_frame_of_too_many_ranges_is_refused_in_little_memory(magic, states_size):
    metadata = spelt(magic + frame(BOMBS[magic], states_size))
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableMap):
            decode(0, metadata)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


@st.composite
def payloads(draw):
    """A sound one of any of the eight forms, with the offsets that it says are done."""
    plain, compressed, integer = draw(st.sampled_from(FORMS))
    runs = draw(st.lists(st.integers(0, 40), max_size=20))
    bits = "".join("01"[index % 2] * run for index, run in enumerate(runs))
    if plain in b"lo":
        bitmap = int(bits[::-1] or "0", 2).to_bytes(len(bits) // 8 + 1, "little")
        body = struct.pack(f">{integer}", len(bits)) + bitmap
    else:
        body = struct.pack(f">{len(runs)}{integer}", *runs)
    packed = compressed + frame(body, draw(st.booleans()))
    done = [offset for offset, bit in enumerate(bits) if bit == "1"]
    return draw(st.sampled_from([plain + body, packed])), done


@settings(max_examples=settings().max_examples // 2)
@given(payloads(), st.integers(0, 100), st.integers(0, 4), st.binary(max_size=4))
def test_every_form_is_read_and_once_damaged_is_sound_or_refused(case, place, lost, noise):
    payload, done = case
    assert [offset for each in decode(0, spelt(payload)).done for offset in range(*each)] == done
    place %= len(payload)
    with suppress(UnreadableMap):
        state = decode(9, spelt(payload[:place] + noise + payload[place + lost :]))
        edges = [8, *(edge for each in state.done for edge in each)]
        assert edges == sorted(set(edges))


@settings(max_examples=settings().max_examples // 2)
@given(st.text() | st.text("bJnZ+/=\0A", max_size=12))
def test_any_text_is_read_or_refused(metadata):
    with suppress(UnreadableMap):
        assert decode(9, metadata).base == 9
