"""A log record that states once what up to 256 messages have in common. No I/O.

The messages of one record are neighbours: their ids differ only in the serial number's last byte
and the checksum. Its log key is their `marker_bucket`, and so is the key of any later copy of one
of them, such as a retry. All copies of a delivery therefore meet in one partition.

This is a stored format.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, repeat
from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct, ValidationError
from msgspec.json import Decoder, Encoder
from msgspec.structs import replace

from pabal.domain import ids
from pabal.domain.messages import TEST_ROUTE, Content, Count, Delivery, Message, Time

MOST_MESSAGES = 256
MAX_BYTES = 256 * 1024
"""A record is split above this size, unless it holds only one recipient."""

_PREFIX = b'{"v":3,'
_NO_CONTENT = Content()
_GROUPS_SEARCHED = 8  # Keeps packing linear when no two messages of a batch are alike.


class _Recipients(Struct, frozen=True, omit_defaults=True, gc=False):
    """What differs between the recipients, as one list for each field."""

    serials: bytes
    """The last byte of each message's serial number."""
    to: list[str]
    contents: list[Content]
    content_indexes: list[Count] | None = None
    """Into `contents`. Left out when all have the same."""
    addresses: list[str] | None = None
    """Left out when they are the same as `to`."""
    siblings: list[Count] | None = None
    """Left out when every message has one delivery."""


class SharedRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    """Messages on their way to the resolve stage, or deliveries on their way to one route."""

    v: Literal[3]
    message: Message
    """What all have in common: the first message, without its recipient and content."""
    count: Annotated[int, Meta(ge=1, le=1_000_000)]
    recipients: Raw
    """Decoded only when its turn comes, so that a backlog is cheap to hold and to skip."""
    route: str = ""
    resolved_at: Time = 0.0

    def messages(self) -> list[Message]:
        """Return each recipient's message. Raises ValueError if the record is damaged."""
        return self._messages(_decode_recipients(self.recipients))

    def deliveries(self) -> list[Delivery]:
        """Return each recipient's delivery. Raises ValueError if the record is damaged."""
        each = _decode_recipients(self.recipients)
        rows = zip(
            self._messages(each),
            each.addresses or each.to,
            each.siblings or [1] * len(each.to),
            strict=True,
        )
        return [
            message.delivery_to(self.route, address, siblings, self.resolved_at)
            for message, address, siblings in rows
        ]

    def _messages(self, each: _Recipients) -> list[Message]:
        lists = each.to, each.content_indexes, each.addresses, each.siblings
        if any(given is not None and len(given) != self.count for given in lists):
            raise ValidationError("a recipient is missing, or there are too many")
        indexes = each.content_indexes or [0] * self.count
        # With several contents and no indexes, everyone would get the first recipient's text.
        is_unassigned = len(each.contents) > 1 and each.content_indexes is None
        if is_unassigned or max(indexes) >= len(each.contents):
            raise ValidationError("a recipient's content is missing")
        common, contents = self.message, each.contents
        rows = zip(ids.neighbours(common.id, each.serials), each.to, indexes, strict=True)
        return [
            replace(common, id=message_id, to=to, content=contents[index])
            for message_id, to, index in rows
        ]


_encode = Encoder().encode
_decode_recipients = Decoder(_Recipients).decode
_decode_shared = Decoder(SharedRecord).decode
_decode_message = Decoder(Message).decode
_decode_delivery = Decoder(Delivery).decode


def decode_messages(value: bytes) -> Message | SharedRecord:
    """Decode a record of a resolve topic."""
    return _decode_shared(value) if value.startswith(_PREFIX) else _decode_message(value)


def decode_deliveries(value: bytes) -> Delivery | SharedRecord:
    """Decode a record of a send topic."""
    return _decode_shared(value) if value.startswith(_PREFIX) else _decode_delivery(value)


def recipient_count(value: Message | Delivery | SharedRecord) -> int:
    return value.count if type(value) is SharedRecord else 1


Resolved = tuple[Message, Sequence[tuple[str, str]]]
"""A message to a user, with the route and address of each of its deliveries."""
_Row = tuple[Message, str, int]  # with its address and number of siblings


class SharedRecordPacker:
    """Collects messages, and puts together those that can share a record."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], list[tuple[Message, list[_Row]]]] = {}

    def __bool__(self) -> bool:
        return bool(self._groups)

    def add_all(self, messages: Sequence[Message], route: str) -> None:
        """Add messages that differ only in id, recipient and content. A user has no route yet."""
        self._add([(message, message.to, 1) for message in messages], route)

    def add_resolved(self, resolved: Sequence[Resolved]) -> None:
        """Add the deliveries of messages that differ only in id, recipient, content and carrier."""
        alike: dict[tuple[str, str | None], list[_Row]] = defaultdict(list)
        for message, addresses in resolved:
            for route, address in addresses:
                alike[TEST_ROUTE if message.test else route, message.carrier].append(
                    (message, address, len(addresses))
                )
        for (route, _), rows in alike.items():
            self._add(rows, route)

    def _add(self, alike: list[_Row], route: str) -> None:
        for start, rows in groupby(alike, lambda row: row[0].id[: ids.NEIGHBOUR_DIGITS]):
            self._add_neighbours(list(rows), self._groups.setdefault((start, route), []))

    def _add_neighbours(self, new: list[_Row], groups: list[tuple[Message, list[_Row]]]) -> None:
        message = new[0][0]
        for common, rows in reversed(groups[-_GROUPS_SEARCHED:]):
            if replace(message, id=common.id, to="", content=_NO_CONTENT) == common:
                rows += new
                return
        groups.append((replace(message, to="", content=_NO_CONTENT), new))

    def pack(self, resolved_at: float = 0.0) -> Iterator[tuple[Message, str, bytes]]:
        """Yield each record's common message, route and encoded value."""
        for (_, route), groups in self._groups.items():
            for common, rows in groups:
                values = _encoded(common, rows, route, round(resolved_at, 1))
                yield from zip(repeat(common), repeat(route), values)


def _encoded(common: Message, rows: list[_Row], route: str, resolved_at: float) -> list[bytes]:
    messages, addresses, siblings = map(list, zip(*rows, strict=True))
    to = [message.to for message in messages]
    contents, indexes = _distinct_contents(messages)
    recipients = _Recipients(
        serials=ids.last_serial_bytes([message.id for message in messages]),
        to=to,
        contents=contents,
        content_indexes=indexes if len(contents) > 1 else None,
        addresses=addresses if addresses != to else None,
        siblings=siblings if max(siblings) > 1 else None,
    )
    value = _encode(
        SharedRecord(3, common, len(rows), Raw(_encode(recipients)), route, resolved_at)
    )
    if len(value) <= MAX_BYTES or len(rows) == 1:
        return [value]
    halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return [value for half in halves for value in _encoded(common, half, route, resolved_at)]


def _distinct_contents(messages: list[Message]) -> tuple[list[Content], list[int]]:
    """Return the messages' contents without repeats, and the index of each message's."""
    contents: list[Content] = []
    index_of: dict[int, int] = {}
    for key, content in {id(each.content): each.content for each in messages}.items():
        if not contents or not _is_same(content, contents[-1]):
            contents.append(content)
        index_of[key] = len(contents) - 1
    return contents, [index_of[id(each.content)] for each in messages]


def _is_same(one: Content, other: Content) -> bool:
    """Compare two contents. Overrides are compared as JSON, in which 1 and true differ."""
    return one == other and (not (one.fcm or one.apns) or _encode(one) == _encode(other))
