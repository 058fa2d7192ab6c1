"""Ids of messages and deliveries.

A message id is 32 hex digits: the time of intake in milliseconds (12), a serial number (16) and
a checksum (4). Time comes first, so ids sort by age. Serial numbers are consecutive, so the
dedup markers of neighbouring messages share a bucket at any traffic rate.
"""

import re
from binascii import crc_hqx
from collections.abc import Callable, Iterable
from hashlib import blake2b

CLOCK_SKEW = 300
"""Seconds by which two machines' clocks, and so the times in their ids, may disagree."""

DELIVERY_ID_BITS = 59
NEIGHBOUR_DIGITS = 26
"""How many leading digits the ids in one shared record have in common."""
_BYTES = [bytes([each]) for each in range(256)]
_EMPTY_HASHER = blake2b(digest_size=8)
_WELL_FORMED = re.compile("[0-9a-f]{32}")


class Serials:
    """Hands out runs of serial numbers, from a random start that no other process shares."""

    def __init__(self, random_bits: Callable[[int], int]) -> None:
        self._random_bits = random_bits
        self._next: dict[int, int] = {}

    def take(self, count: int, ttl: int) -> int:
        """Reserve `count` consecutive numbers for messages of this TTL, and return the first."""
        # A marker bucket lives as long as its longest-lived message, so similar TTLs share one.
        lifespan = ttl.bit_length()
        first = self._next.get(lifespan) or self._random_bits(55) << 8
        self._next[lifespan] = first + count
        return first


def message_id(accepted_ms: int, serial: int) -> str:
    raw = (accepted_ms << 64 | serial).to_bytes(14)
    return (raw + crc_hqx(raw, 0xFFFF).to_bytes(2)).hex()


def last_serial_bytes(message_ids: Iterable[str]) -> bytes:
    """Return the byte of each id that tells it from its neighbours."""
    return bytes.fromhex("".join([each[NEIGHBOUR_DIGITS:-4] for each in message_ids]))


def neighbours(message_id: str, last_bytes: bytes) -> list[str]:
    """Return the ids that are like this one, but whose serial numbers end in these bytes."""
    start = message_id[:NEIGHBOUR_DIGITS]
    checksum = crc_hqx(bytes.fromhex(start), 0xFFFF)
    return [start + "%06x" % (last << 16 | crc_hqx(_BYTES[last], checksum)) for last in last_bytes]


def is_message_id(text: str) -> bool:
    return bool(_WELL_FORMED.fullmatch(text)) and crc_hqx(bytes.fromhex(text), 0xFFFF) == 0


def parts_of(message_id: str) -> tuple[int, int]:
    """Return the milliseconds and the serial number that an id was made from."""
    return int(message_id[:12], 16), int(message_id[12:28], 16)


def accepted_at(message_id: str) -> float:
    return int(message_id[:12], 16) / 1000


def marker_bucket(message_id: str) -> str:
    """Return the name of the bucket that holds the dedup markers of 256 consecutive messages."""
    return message_id[12:26]


def delivery_id(message_id: str, channel: str, address: str, generation: int) -> int:
    """Return a delivery's id, which is the same for every copy of it, and never 0."""
    digest = short_hash(f"{message_id} {channel} {generation} {address}")
    return int.from_bytes(digest) >> 64 - DELIVERY_ID_BITS or 1


def short_hash(text: str) -> bytes:
    """Return the 8-byte BLAKE2b digest of a text."""
    hasher = _EMPTY_HASHER.copy()  # Twice as fast as making a new one.
    hasher.update(text.encode())
    return hasher.digest()
