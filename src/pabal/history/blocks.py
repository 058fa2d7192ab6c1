"""Stores the messages of a large request in blocks, rather than in rows of their own.

A block is up to 256 messages that were accepted in the same millisecond and have consecutive serial
numbers, so a message's id names its block. A block's messages are all in the block tables or all in
the row tables, whichever its first events chose. A block changes only under history's lock.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any
from zlib import crc32

from msgspec import msgpack
from sqlalchemy import Connection, Table, or_, select, union

from pabal.domain import ids
from pabal.domain.column_encoding import ByteRows, decode_ids, encode_ids
from pabal.domain.event_columns import (
    MOST_ENCODED,
    E,
    EncodedColumns,
    EventColumns,
    MessageColumns,
    StepColumns,
)
from pabal.domain.events import AcceptedMessage, DeliveryEvent
from pabal.history.retention import PERIOD
from pabal.history.tables import (
    BLOCK_TABLES,
    ERASED,
    block_statuses,
    block_terms,
    message_blocks,
    statuses,
    step_blocks,
    steps,
)
from pabal.infra.sql.backend import SqlBackend, StoredRow
from pabal.infra.sql.columns import as_json, label_digest

KEY_DIGITS = 26
"""The leading digits of a message id that name its block."""

_TERM_MASK = (1 << 20) - 1
"""Terms are short so that many share an index entry. A search checks each block that it finds."""
_MOST_PARTS = 4
_RANGES_AT_ONCE = 200
_NO_MESSAGES = EventColumns.of(AcceptedMessage, ())
_NO_STEPS = EventColumns.of(DeliveryEvent, ())
_decode_columns = msgpack.Decoder(EncodedColumns).decode
_decode_rows = msgpack.Decoder(ByteRows).decode


def block_of(message_id: str) -> str:
    """Return the key of a message's block, which is the lowest id that the block could hold."""
    return message_id[:KEY_DIGITS] + "000000"


def end_of(block: str) -> str:
    """Return the highest id that a block could hold."""
    return block[:KEY_DIGITS] + "ffffff"


def text_terms(texts: Iterable[str]) -> set[int]:
    """Return the terms under which recipients or references are indexed."""
    return {crc32(text.lower().encode()) & _TERM_MASK for text in texts}


def digest_terms(digests: Iterable[int]) -> set[int]:
    return {digest & _TERM_MASK for digest in digests}


@dataclass
class MessageBlock:
    """A block's contents, or those of them that were read."""

    key: str
    messages: MessageColumns = _NO_MESSAGES
    steps: StepColumns = _NO_STEPS
    statuses: dict[str, str] = field(default_factory=dict)
    """By message id. An erased message has only this."""
    parts: int = 0
    """The number of rows that hold its steps."""

    def erased(self) -> set[str]:
        if ERASED not in self.statuses.values():
            return set()
        return {key for key, status in self.statuses.items() if status == ERASED}

    def remove(self, message_ids: Collection[str]) -> None:
        self.messages = self.messages.without(message_ids)
        self.steps = self.steps.without(message_ids)
        for key in message_ids:
            self.statuses.pop(key, None)

    def erase(self, message_ids: Collection[str]) -> None:
        self.remove(message_ids)
        self.statuses.update(dict.fromkeys(message_ids, ERASED))


class BlockRows:
    """Reads and writes the block tables within one transaction. Writes wait for `flush`."""

    def __init__(self, backend: SqlBackend, connection: Connection) -> None:
        self._backend = backend
        self._connection = connection
        self._deleted: defaultdict[Table, set[str]] = defaultdict(set)
        self._inserted: defaultdict[Table, list[StoredRow]] = defaultdict(list)

    def load(self, keys: Collection[str]) -> dict[str, MessageBlock]:
        """Return those of these blocks that exist, whole."""
        found = self.statuses(keys)
        blocks = {key: MessageBlock(key, statuses=found[key]) for key in found}
        for key, messages in self.messages(found).items():
            blocks[key].messages = messages
        for key, parts in self._step_parts(keys).items():
            block = blocks.setdefault(key, MessageBlock(key))
            block.steps, block.parts = EventColumns.joined(DeliveryEvent, parts), len(parts)
        return blocks

    def messages(self, keys: Collection[str]) -> dict[str, MessageColumns]:
        rows = self._select(message_blocks, ("events",), keys)
        return {key: _decoded(AcceptedMessage, events) for key, events in rows}

    def steps(self, keys: Collection[str]) -> dict[str, StepColumns]:
        found = self._step_parts(keys)
        return {key: EventColumns.joined(DeliveryEvent, parts) for key, parts in found.items()}

    def statuses(self, keys: Collection[str]) -> dict[str, dict[str, str]]:
        """Return, for each block, the status of each of its messages."""
        found: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for key, status, members in self._select(block_statuses, ("status", "members"), keys):
            found[key].update(dict.fromkeys(_members(members), status))
        return dict(found)

    def with_terms(self, terms: Collection[int]) -> list[str]:
        """Return, newest first, the blocks that have any of these terms."""
        query = self._backend.rows_with_terms(block_terms, terms)
        return sorted({row[0] for row in self._backend.select_all(self._connection, query)})[::-1]

    def count_erased(self, first_id: str, last_id: str) -> int:
        c = block_statuses.c
        within = c.id.between(block_of(first_id), last_id)
        rows = self._connection.scalars(select(c.members).where(c.status == ERASED, within))
        return sum(first_id <= key <= last_id for row in rows for key in _members(row.hex()))

    def begun_in_rows(self, keys: Collection[str]) -> set[str]:
        """Return those of these blocks that already have a message or event in the row tables."""
        milliseconds = [list(same) for _, same in groupby(sorted(keys), ids.accepted_at)]
        found: set[str] = set()
        for start in range(0, len(milliseconds), _RANGES_AT_ONCE):
            some = milliseconds[start : start + _RANGES_AT_ONCE]
            queries = (
                select(self._backend.as_hex(key).label("id")).where(
                    or_(*(key.between(same[0], end_of(same[-1])) for same in some))
                )
                for key in (statuses.c.id, steps.c.message_id)
            )
            rows = self._backend.select_all(self._connection, select(union(*queries).subquery()))
            found.update(block_of(row[0]) for row in rows)
        return found

    def add(self, block: MessageBlock, messages: MessageColumns, new_steps: StepColumns) -> None:
        """Write the messages and steps that were added to a loaded block."""
        key = block.key
        if messages:
            if len(messages) < len(block.messages):
                self._deleted[message_blocks].add(key)
            self._insert_messages(block)
        if new_steps and block.parts < _MOST_PARTS:
            self._insert(step_blocks, key, block.parts, _encoded(new_steps))
        elif new_steps:
            self._deleted[step_blocks].add(key)
            self._insert(step_blocks, key, 0, _encoded(block.steps))
        self._insert_terms(key, messages, new_steps)

    def set_statuses(self, block: MessageBlock) -> None:
        self._deleted[block_statuses].add(block.key)
        groups: defaultdict[tuple[str | None, str], list[str]] = defaultdict(list)
        for (caller,), theirs in block.messages.groups("caller").items():
            for key in theirs.ids:
                groups[caller, block.statuses[key]].append(key)
        if erased := block.erased():
            groups[None, ERASED] = sorted(erased)
        for (caller, status), members in groups.items():
            encoded = msgpack.encode(encode_ids(members))
            self._insert(block_statuses, block.key, status, label_digest(caller) or 0, encoded)

    def replace(self, block: MessageBlock) -> None:
        """Write a loaded block anew, leaving nothing of what was removed from it."""
        for table in BLOCK_TABLES:
            self._deleted[table].add(block.key)
        if block.messages:
            self._insert_messages(block)
        if block.steps:
            self._insert(step_blocks, block.key, 0, _encoded(block.steps))
        self._insert_terms(block.key, block.messages, block.steps)
        self.set_statuses(block)

    def flush(self) -> None:
        for table, keys in self._deleted.items():
            condition, parameters = self._backend.among(table.c.id, keys)
            self._connection.execute(table.delete().where(condition), parameters)
        for table, rows in self._inserted.items():
            self._backend.insert(self._connection, table, rows)
        self._deleted.clear()
        self._inserted.clear()

    def _insert_messages(self, block: MessageBlock) -> None:
        expires_at = max(block.messages.distinct("expires_at"))
        send_at = max(filter(None, block.messages.distinct("send_at")), default=None)
        is_long_lived = bool(send_at) or expires_at > ids.accepted_at(block.key) + PERIOD
        encoded = _encoded(block.messages)
        self._insert(message_blocks, block.key, expires_at, send_at, is_long_lived, encoded)

    def _insert_terms(self, key: str, messages: MessageColumns, new_steps: StepColumns) -> None:
        # A device token is masked, so it is indexed by its digest instead.
        unmasked = messages.matching("token_digest", {None}.__contains__)["to"]
        terms = text_terms({*unmasked, *messages.distinct("reference")} - {None})
        digests = messages.distinct("token_digest") | new_steps.distinct("address_digest")
        if terms := terms | digest_terms(digests - {None}):
            self._insert(block_terms, key, as_json(terms)[1:-1])

    def _insert(self, table: Table, key: str, *values: object) -> None:
        self._inserted[table].append((bytes.fromhex(key), *values))

    def _step_parts(self, keys: Collection[str]) -> dict[str, list[StepColumns]]:
        parts = defaultdict(list)
        for key, events in self._select(step_blocks, ("events",), keys):
            parts[key].append(_decoded(DeliveryEvent, events))
        return parts

    def _select(self, table: Table, names: Sequence[str], keys: Collection[str]) -> Sequence[Any]:
        columns = tuple(table.c["id", *names])
        return self._backend.select_by_ids(self._connection, columns, keys) if keys else ()


def in_batches(keys: Sequence[str], size: int = 100) -> Iterator[Sequence[str]]:
    """Split a list of blocks into batches that are small enough to load at once."""
    return (keys[start : start + size] for start in range(0, len(keys), size))


def _encoded(events: EventColumns[Any]) -> bytes:
    return msgpack.encode(events.encode())


def _decoded(shape: type[E], stored: str) -> EventColumns[E]:
    return EventColumns.decode(shape, _decode_columns(bytes.fromhex(stored)))


def _members(stored: str) -> list[str]:
    return decode_ids(_decode_rows(bytes.fromhex(stored)), MOST_ENCODED)
