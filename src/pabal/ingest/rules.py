"""What identifies a request record, and the message ids that follow from it. No I/O.

A record that is read again must not be sent again. Three things see to that:

1. A handled record leaves a marker in the shared state, and is skipped while that lasts.
2. A record older than the markers' lifetime is refused.
3. Message ids are derived from the record. If a crash comes before its marker, the second reading
   makes the same messages, and the send stage's own dedup markers stop them.
"""

from hashlib import blake2b

from msgspec import Struct

from pabal.domain.ids import CLOCK_SKEW, DELIVERY_ID_BITS
from pabal.domain.messages import InvalidField

ACCEPTED, REFUSED, REFUSED_AT_USED_POSITION = 1, 2, 3
"""The codes of a record's marker. The shared state answers with the lowest that it has.

A refusal's code says whether the record owned its position, so that a replay gets the same ids.
"""
MARKERS_A_RECORD = 2

_RECORDS_A_BUCKET = 256 // MARKERS_A_RECORD


class RecordIdentity(Struct, frozen=True, gc=False):
    """The numbers that every reading of one record agrees on."""

    group: int
    """Shared by neighbouring records, so that their markers are stored compactly."""
    place: int
    """The record's place within its group."""
    position_id: int
    """A digest of its topic, partition, offset and timestamp."""
    record_id: int
    """A digest of those and its content, which differs in a topic that was created anew."""

    @classmethod
    def of(
        cls, topic: str, partition: int, offset: int, timestamp: int, content: bytes
    ) -> "RecordIdentity":
        group, place = divmod(offset, _RECORDS_A_BUCKET)
        position = f"{topic} {partition} {offset} {timestamp}".encode()
        return cls(
            _digest(f"{topic} {partition} {group}".encode()),
            place,
            _digest(position),
            _digest(position + b" " + content),
        )

    @property
    def bucket(self) -> str:
        """The name of the bucket that holds the record's markers."""
        return f"r{self.group:x}"

    def first_serial(self, recipients: int, *, owns_position: bool) -> int:
        """Return the first of the consecutive serial numbers for the record's message ids.

        Records with one recipient get neighbouring numbers, which keeps their messages' dedup
        markers compact. `owns_position` is false if another record has had the same position.
        """
        if recipients == 1 and owns_position:
            return self.group >> 4 << 8 | self.place
        return self.record_id >> 4 << 8


def check_timestamp(timestamp: int, now: float, retention: int) -> None:
    """Raise `InvalidField` for a record's time, in milliseconds, from which no TTL can count."""
    age = now - timestamp / 1000
    if age > retention:
        reason = f"is over {retention:,} s old, the longest TTL. It must be in milliseconds"
        raise InvalidField("timestamp", reason, "record_too_old")
    if age < -CLOCK_SKEW:
        reason = f"is over {CLOCK_SKEW} s in the future. To send later, give `send_at`"
        raise InvalidField("timestamp", reason, "record_from_the_future")


def marker_lifetime(retention: int) -> int:
    """Return the seconds after which `check_timestamp` refuses a record that it accepts now."""
    return retention + 2 * CLOCK_SKEW


def _digest(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest()) >> 64 - DELIVERY_ID_BITS or 1
