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

Backlogs
--------
The waiting records of a stuck key would soon fill any such map. They are therefore marked as done,
and listed as an exception: "the records of the key with this digest, between these two offsets, are
unfinished" (see `backlog`). That needs a form of Pabal's own, which is written only while there is
a backlog. Its magic byte is unknown to Pabal 0.1.1, which therefore ignores the map and starts at
the committed offset. That offset is still the lowest unfinished one, so nothing is lost.
"""

import base64
import io
import re
import struct
from bisect import bisect_right
from collections.abc import Iterable
from enum import IntEnum
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

# A broker takes 4,096 characters by default, of which the topic's id and a NUL need 30.
METADATA_BUDGET = 4060

DIGEST_SIZE = 6

_WITH_BACKLOGS = b"K"
_LARGEST_BODY = 2 * 1024 * 1024
_MOST_RANGES = _LARGEST_BODY // 8
WIDEST_BITSET = 1024 * 1024  # written; wider ones are slow to build, and runs serve as well


class UnreadableMap(ValueError):
    """The metadata is damaged, or belongs to another program."""


class BacklogKind(IntEnum):
    """What a backlog's digest is made from. The numbers are stored."""

    KAFKA_KEY = 0
    CUSTOM_KEY = 1  # the result of `key=`
    KEY_OF_TENANT = 2  # a tenant and an ordering key
    TENANT = 3


class StoredBacklog(NamedTuple):
    """The records of one key or tenant in [start, end) are unfinished. There are `records`."""

    kind: BacklogKind
    digest: bytes
    start: int
    end: int
    records: int


class OffsetMap(NamedTuple):
    """Everything below `base` is finished, and so is each half-open range in `done`.

    The ranges rise, do not touch, and start no lower than `base`. The records of `backlogs` are
    exceptions: they lie inside those ranges, and are unfinished.
    """

    base: int
    done: tuple[tuple[int, int], ...] = ()
    backlogs: tuple[StoredBacklog, ...] = ()

    @property
    def end(self) -> int:
        """The offset after the highest finished one."""
        return self.done[-1][1] if self.done else self.base

    @property
    def reach(self) -> int:
        """The offset after the highest one that the map mentions. The log must be that long."""
        return max([self.end, *(backlog.end for backlog in self.backlogs)])

    def with_backlogs(self, backlogs: Iterable[StoredBacklog]) -> "OffsetMap":
        """Return this map with these backlogs, and its base moved down to the lowest of them."""
        backlogs = tuple(backlogs)
        base = min([self.base, *(backlog.start for backlog in backlogs)])
        if base == self.base:
            return OffsetMap(base, self.done, backlogs)
        listed = self.without_backlogs()
        return OffsetMap(base, ((base, listed.base), *listed.done), backlogs)

    def with_finished(self, offset: int) -> "OffsetMap":
        """Return this map with one more record finished.

        Raises ValueError if it is finished already, or is in a backlog and not its first record.
        """
        done, backlogs = list(self.done), list(self.backlogs)
        index = bisect_right(done, offset, key=lambda each: each[0])
        if offset >= self.base and not (index and offset < done[index - 1][1]):
            start, end = offset, offset + 1
            if index < len(done) and done[index][0] == end:
                end = done.pop(index)[1]
            if index and done[index - 1][1] == start:
                index -= 1
                start = done.pop(index)[0]
            done.insert(index, (start, end))
        elif first := next((each for each in backlogs if each.start == offset), None):
            backlogs.remove(first)
            if offset + 1 < first.end:
                backlogs.append(first._replace(start=offset + 1, records=max(0, first.records - 1)))
        elif any(each.start < offset < each.end for each in backlogs):
            raise ValueError(f"offset {offset} is finished, or waits behind an earlier record")
        else:
            raise ValueError(f"offset {offset} is finished already")
        return OffsetMap(self.base, tuple(done)).without_backlogs().with_backlogs(backlogs)

    def without_backlogs(self) -> "OffsetMap":
        """Return the ranges alone, based at the lowest offset that they leave unfinished."""
        if self.done and self.done[0][0] == self.base:
            return OffsetMap(self.done[0][1], self.done[1:])
        return OffsetMap(self.base, self.done)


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
    if payload.startswith(_WITH_BACKLOGS):
        return _read_with_backlogs(offset, payload)
    return _read_ranges(offset, payload)


def _read_ranges(offset: int, payload: bytes) -> OffsetMap:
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
    write = _write_with_backlogs if offsets.backlogs else _write_ranges
    return base64.b64encode(write(offsets, room_in(budget))).decode()


def _write_ranges(offsets: OffsetMap, room: int) -> bytes:
    writer = _Writer(offsets, room)
    low, high = 0, writer.ranges
    best = writer.payload(high) if high else b""
    while best is None or (low and high - low > 1):
        if high - low <= 1:
            return b""
        middle = (low + high) // 2
        if (payload := writer.payload(middle)) is None:
            high = middle
        else:
            low, best = middle, payload
    return best


def _write_with_backlogs(offsets: OffsetMap, room: int) -> bytes:
    listed = offsets.without_backlogs()

    def header(backlogs: Iterable[StoredBacklog]) -> bytes:
        entries = [
            bytes([kind]) + digest + b"".join(map(_varint, (start - offsets.base, end - start, n)))
            for kind, digest, start, end, n in backlogs
        ]
        counts = _varint(listed.base - offsets.base) + _varint(len(entries))
        return _WITH_BACKLOGS + counts + b"".join(entries)

    if (room := room - len(header(offsets.backlogs))) < 0:
        return b""
    ranges = _write_ranges(listed, room)
    described = _read_ranges(listed.base, ranges).end if ranges else listed.base
    if described == listed.end:
        return header(offsets.backlogs) + ranges
    # What lies past a shortened map is read again anyway. A backlog cut there loses its count.
    cut = (
        each if each.end <= described else each._replace(end=described, records=1)
        for each in offsets.backlogs
        if each.start < described
    )
    return header(cut) + ranges


def _read_with_backlogs(offset: int, payload: bytes) -> OffsetMap:
    stream = io.BytesIO(payload[1:])
    listed = OffsetMap(offset + _read_varint(stream))
    backlogs = []
    for _ in range(_read_varint(stream)):
        kind, digest = _read_varint(stream), stream.read(DIGEST_SIZE)
        start = offset + _read_varint(stream)
        end, records = start + _read_varint(stream), _read_varint(stream)
        if kind > max(BacklogKind) or start == end or records > end - start:
            raise UnreadableMap("one of its backlogs makes no sense")
        backlogs.append(StoredBacklog(BacklogKind(kind), digest, start, end, records))
    if ranges := stream.read():
        listed = _read_ranges(listed.base, ranges).without_backlogs()
    first = ((offset, listed.base),) if listed.base > offset else ()
    return OffsetMap(offset, first + listed.done, tuple(backlogs))


def _varint(number: int) -> bytes:
    """Encode seven bits a byte, lowest first. The high bit says that another byte follows."""
    rest = number >> 7
    return bytes([number & 0x7F | 0x80]) + _varint(rest) if rest else bytes([number])


def _read_varint(stream: io.BytesIO) -> int:
    number = 0
    for shift in range(0, 63, 7):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise UnreadableMap("one of its numbers is cut off or too long")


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
