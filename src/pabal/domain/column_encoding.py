"""Encodes a column of similar values in few bytes, for the log and for the database.

Values of one length are laid out as rows. A byte position that is the same in every row, such as
an id's prefix or a time's high bytes, is stored once, and hex digits are stored two to a byte.
A general compressor would save little more, and would release the GIL for every column, which
beside a busy event loop costs a database thread 5 ms each time.

This is a stored format. Decoding raises `ValueError` for damaged data.
"""

from binascii import crc_hqx, hexlify, unhexlify
from collections import defaultdict
from collections.abc import Sequence
from struct import error as StructError
from struct import pack, unpack
from typing import Any

from msgspec import Struct, json

_ID_BYTES = 16
_WIDEST_ROW = 255
_FEWEST_ROWS = 4
_HEX_DIGITS = b"0123456789abcdef"
_CHECKSUMS = [crc_hqx(bytes([byte]), 0).to_bytes(2) for byte in range(256)]
_CHECKSUM_HIGH, _CHECKSUM_LOW = map(bytes, zip(*_CHECKSUMS, strict=True))
_encode_lines = json.Encoder().encode_lines


class ByteRows(Struct, frozen=True, array_like=True, gc=False):
    """Rows of bytes, all of one length."""

    count: int
    first: bytes
    positions: bytes = b""
    """Those at which the rows differ."""
    differences: bytes = b""
    """Every row's byte at the first such position, then at the second, and so on."""
    is_hex: bool = False

    @classmethod
    def of(cls, joined: bytes, count: int) -> "ByteRows":
        width = len(joined) // count
        if count < _FEWEST_ROWS or width > _WIDEST_ROW:
            return cls(1, joined)
        first = joined[:width]
        varying = {
            place: column
            for place in range(width)
            if (column := joined[place::width]) != first[place : place + 1] * count
        }
        positions, differences = bytes(varying), b"".join(varying.values())
        if differences.translate(None, _HEX_DIGITS):
            return cls(count, first, positions, differences)
        padded = differences + b"0" * (len(differences) % 2)
        return cls(count, first, positions, unhexlify(padded), is_hex=True)

    def joined(self, most: int) -> bytearray:
        """Return the rows end to end. More than `most` of them is taken as damage."""
        count, width = self.count, len(self.first)
        if not 0 < count <= most or (count > 1 and width > _WIDEST_ROW):
            raise ValueError("a column has the wrong size")
        rows = bytearray(self.first * count)
        differences = hexlify(self.differences) if self.is_hex else self.differences
        for number, place in enumerate(self.positions):
            rows[place::width] = differences[number * count : (number + 1) * count]
        return rows


def encode_ids(message_ids: Sequence[str]) -> ByteRows:
    rows = bytearray.fromhex("".join(message_ids))
    return ByteRows.of(bytes(_toggle_checksums(rows)), len(message_ids))


def decode_ids(encoded: ByteRows, most: int) -> list[str]:
    rows = encoded.joined(most)
    if len(rows) % _ID_BYTES:
        raise ValueError("a column of ids has the wrong size")
    return _toggle_checksums(rows).hex(" ", _ID_BYTES).split()


def encode_numbers(numbers: Sequence[float], code: str) -> ByteRows:
    """Encode 64-bit numbers. `code` is `q` for integers and `d` for floats."""
    return ByteRows.of(pack(f"<{len(numbers)}{code}", *numbers), len(numbers))


def decode_numbers(encoded: ByteRows, code: str, count: int) -> Sequence[Any]:
    try:
        return unpack(f"<{count}{code}", encoded.joined(count))
    except StructError:
        raise ValueError("a column of numbers has the wrong size") from None


def encode_values(values: Sequence[object]) -> list[ByteRows]:
    """Encode any values as lines of JSON, grouped by length.

    With several groups, a last item says which group each value is in.
    """
    joined = _encode_lines(values)
    count, width = len(values), joined.index(b"\n") + 1
    if joined[width - 1 :: width] == b"\n" * count:
        return [ByteRows.of(joined, count)]
    lines, groups = joined.splitlines(keepends=True), defaultdict(list)
    for line in lines:
        groups[len(line)].append(line)
    numbers = {length: number for number, length in enumerate(groups)}
    return [
        *(ByteRows.of(b"".join(group), len(group)) for group in groups.values()),
        encode_numbers(list(map(numbers.__getitem__, map(len, lines))), "q"),
    ]


def decode_values(encoded: Sequence[ByteRows], decoder: json.Decoder[Any], count: int) -> list[Any]:
    if len(encoded) == 1:
        return decoder.decode_lines(encoded[0].joined(count))
    groups = [iter(decoder.decode_lines(group.joined(count))) for group in encoded[:-1]]
    try:
        return list(map(next, map(groups.__getitem__, decode_numbers(encoded[-1], "q", count))))
    except IndexError:
        raise ValueError("a column lacks a group of values") from None


def _toggle_checksums(ids: bytearray) -> bytearray:
    """XOR each id's checksum with the part that its serial number's last byte contributes.

    A CRC is linear, so what is left is the same for 256 consecutive ids. Doing it again undoes it.
    """
    last = ids[13::_ID_BYTES]
    for place, table in ((14, _CHECKSUM_HIGH), (15, _CHECKSUM_LOW)):
        toggled = int.from_bytes(ids[place::_ID_BYTES]) ^ int.from_bytes(last.translate(table))
        ids[place::_ID_BYTES] = toggled.to_bytes(len(last))
    return ids
