"""The offset map: which offsets above the committed one are finished, and its encoding.

The idea
--------
Records finish out of order, but Kafka commits a single offset, below which everything must be
finished. With that alone, one slow record would make all later ones run again after a restart.
A commit may also carry a short metadata string, and the map goes there. With offsets 100, 102 and
103 unfinished and 101 and 104 finished, the commit is offset 100 with the map "101 and 104 are
done". The next owner reads from 100 and skips those two.

Invariants
----------
1. A map may understate what is finished, never overstate it. So it is always safe to shorten a map
   that is too long, or to ignore one that cannot be read: work is repeated and none is lost.
2. A map is relative to its committed offset. Both come from one snapshot of the work state, and
   metadata is never copied to another offset.
3. An offset that holds no record (compacted, or a transaction marker) counts as finished.

The encoding
------------
It is that of Confluent's Parallel Consumer: base64 of a magic byte and a body. The body describes
the offsets from the committed one upwards, either as a count and one bit each (lowest first, 1 for
done), or as lengths of alternating runs (pending first). Integers are big-endian and signed, of 16
or 32 bits. Each of the four forms also comes compressed with Zstandard.
"""

import base64
import re
import struct
from bisect import bisect_right
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

# A broker takes 4,096 characters by default, of which the topic's id and a NUL need 30.
METADATA_BUDGET = 4060

_LARGEST_BODY = 2 * 1024 * 1024
_MOST_RANGES = _LARGEST_BODY // 8
WIDEST_BITSET = 1024 * 1024  # written; wider ones are slow to build, and runs serve as well


class UnreadableMap(ValueError):
    """The metadata is damaged, or belongs to another program."""


class OffsetMap(NamedTuple):
    """Everything below `base` is finished, and so is each half-open range in `done`.

    The ranges rise, do not touch, and start no lower than `base`.
    """

    base: int
    done: tuple[tuple[int, int], ...] = ()

    @property
    def end(self) -> int:
        """The offset after the highest finished one."""
        return self.done[-1][1] if self.done else self.base


class _Form(NamedTuple):
    """One of the four encodings."""

    magic: bytes
    compressed_magic: bytes
    is_bitset: bool
    integer: str  # as `struct` spells it

    @property
    def width(self) -> int:
        return struct.calcsize(f">{self.integer}")

    @property
    def largest(self) -> int:
        return (1 << (8 * self.width - 1)) - 1


_BITSETS = _Form(b"l", b"a", True, "h"), _Form(b"o", b"s", True, "i")
_RUN_LENGTHS = _Form(b"n", b"J", False, "h"), _Form(b"e", b"p", False, "i")
_FORMS = {
    magic: form for form in _BITSETS + _RUN_LENGTHS for magic in (form.magic, form.compressed_magic)
}


def decode(offset: int, metadata: str) -> OffsetMap:
    """Read the metadata that was committed with `offset`. Raises `UnreadableMap`."""
    text = metadata.removesuffix("\0")
    if not text:
        return OffsetMap(offset)
    try:
        payload = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        raise UnreadableMap("it is not base64") from None
    magic, body = payload[:1], payload[1:]
    if (form := _FORMS.get(magic)) is None:
        raise UnreadableMap("its first byte names no known form")
    if magic == form.compressed_magic:
        body = _decompress(body)
    ranges = _read_bitset(form, body) if form.is_bitset else _read_runs(form, body)
    return OffsetMap(offset, tuple((offset + start, offset + end) for start, end in ranges))


def encode(offsets: OffsetMap, budget: int = METADATA_BUDGET) -> str:
    """Return metadata of at most `budget` characters, to be committed with `offsets.base`.

    It is compressed only if that is what makes it fit. If it still does not, it describes as many
    of the lowest ranges as do, and only the work beyond them would be repeated.
    """
    writer = _Writer(offsets, room_in(budget))
    low, high = 0, writer.ranges
    best = writer.payload(high) if high else b""
    while best is None or (low and high - low > 1):
        if high - low <= 1:
            return ""
        middle = (low + high) // 2
        if (payload := writer.payload(middle)) is None:
            high = middle
        else:
            low, best = middle, payload
    return base64.b64encode(best).decode()


def room_in(budget: int) -> int:
    """Return how many bytes fit in `budget` characters of base64."""
    return budget // 4 * 3


def least_size(offsets: OffsetMap, *, bitset: bool) -> int:
    """Return the size in bytes of the map's shortest encoding, with or without bitset forms."""
    writer = _Writer(offsets, room=0)
    if writer.ranges < len(offsets.done):
        return _LARGEST_BODY
    bodies = writer.bodies(writer.ranges) if writer.ranges else []
    allowed = [body for form, body in bodies if bitset or not form.is_bitset]
    return min((1 + min(len(body), len(_compress(body))) for body in allowed), default=0)


class _Writer:
    """Encodes one map, or any prefix of its ranges."""

    def __init__(self, offsets: OffsetMap, room: int) -> None:
        base = offsets.base
        edges = [0, *(edge - base for edge in chain.from_iterable(offsets.done))]
        in_reach = bisect_right(edges, _RUN_LENGTHS[1].largest)
        self.ranges = min((in_reach - 1) // 2, _MOST_RANGES)
        self._edges = edges
        self._runs = [end - start for start, end in pairwise(edges)]
        self._room = room

    def payload(self, ranges: int) -> bytes | None:
        """Return the shortest encoding of the first `ranges` ranges, or None if none fits."""
        bodies = self.bodies(ranges)
        payload = min((form.magic + body for form, body in bodies), key=len)
        if len(payload) > self._room:
            packed = (form.compressed_magic + _compress(body) for form, body in bodies)
            payload = min(packed, key=len)
        return payload if len(payload) <= self._room else None

    def bodies(self, ranges: int) -> list[tuple[_Form, bytes]]:
        """Return the uncompressed encodings that are worth trying."""
        bodies = [self._as_runs(ranges)]
        span = self._edges[2 * ranges]
        runs_size = len(bodies[0][1])
        if span <= WIDEST_BITSET and (span // 8 < runs_size or runs_size >= self._room):
            bodies.insert(0, self._as_bitset(span))
        return bodies

    def _as_runs(self, ranges: int) -> tuple[_Form, bytes]:
        runs = self._runs[: 2 * ranges]
        form = _RUN_LENGTHS[max(runs) > _RUN_LENGTHS[0].largest]
        return form, struct.pack(f">{len(runs)}{form.integer}", *runs)

    def _as_bitset(self, span: int) -> tuple[_Form, bytes]:
        form = _BITSETS[span > _BITSETS[0].largest]
        # With the spare byte that the Java library writes.
        bitmap = (self._bits & ((1 << span) - 1)).to_bytes((span + 7) // 8 + 1, "little")
        return form, struct.pack(f">{form.integer}", span) + bitmap

    @cached_property
    def _bits(self) -> int:
        runs = self._runs[: bisect_right(self._edges, WIDEST_BITSET) - 1]
        digits = "".join(["01"[index & 1] * run for index, run in enumerate(runs)])
        return int(digits[::-1], 2)


def _read_bitset(form: _Form, body: bytes) -> list[tuple[int, int]]:
    count = int.from_bytes(body[: form.width], signed=True)
    if len(body) < form.width or count < 0:
        raise UnreadableMap("its length is cut off or negative")
    digits = f"{int.from_bytes(body[form.width :], 'little'):b}"[::-1]
    _require_few(digits.count("01", 0, count) + digits.startswith("1"))
    return [match.span() for match in re.finditer("1+", digits[:count])]


def _read_runs(form: _Form, body: bytes) -> list[tuple[int, int]]:
    count, rest = divmod(len(body), form.width)
    _require_few(count // 2)
    runs = struct.unpack_from(f">{count}{form.integer}", body)
    if rest or min(runs, default=0) < 0:
        raise UnreadableMap("one of its runs is cut off or negative")
    edges = list(accumulate(runs))
    ranges: list[tuple[int, int]] = []
    for start, end in zip(edges[::2], edges[1::2], strict=False):
        if ranges and ranges[-1][1] == start:
            ranges[-1] = ranges[-1][0], end
        elif start < end:
            ranges.append((start, end))
    return ranges


def _require_few(ranges: int) -> None:
    """Refuse a huge map: a hundred compressed characters can describe millions of ranges."""
    if ranges > _MOST_RANGES:
        raise UnreadableMap("it is too large")


def _compress(body: bytes) -> bytes:
    import zstandard

    return zstandard.compress(body)


def _decompress(frame: bytes) -> bytes:
    import zstandard

    try:
        # A frame may state a size of its own, and that one would be believed.
        if zstandard.frame_content_size(frame) > _LARGEST_BODY:
            raise UnreadableMap("it is too large")
        return zstandard.decompress(frame, max_output_size=_LARGEST_BODY)
    except zstandard.ZstdError:
        raise UnreadableMap("it cannot be decompressed") from None
