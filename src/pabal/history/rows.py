"""Converts messages and events to rows and back, a column at a time, which saves many calls."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

from msgspec import convert
from msgspec.structs import astuple
from sqlalchemy import (
    Boolean,
    Column,
    Connection,
    Dialect,
    Select,
    TypeDecorator,
)

from pabal.channels.registry import DEVICE_KINDS
from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.outcomes import Verdict
from pabal.history.blocks import BlockRows, block_of
from pabal.history.retention import is_long_lived
from pabal.history.tables import ERASED, messages, statuses, steps
from pabal.infra.sql.backend import Columns, SqlBackend, StoredRow
from pabal.infra.sql.columns import (
    AnyText,
    MessageKey,
    PackedContent,
    is_storable_id,
    label_digest,
    needs_escaping,
    recipient_digest,
)

MessageWithEvents = tuple[AcceptedMessage, list[DeliveryEvent]]

# The columns are in the fields' order, with the recipient's digest in place of `token_digest`.
_MESSAGE_COLUMNS = tuple(messages.c)[: len(AcceptedMessage.__struct_fields__)]
_DIGEST_PLACE = AcceptedMessage.__struct_fields__.index("token_digest")
_STEP_COLUMNS = tuple(steps.c)
_UNSTORED_PLACE = DeliveryEvent.__struct_fields__.index("earlier_attempts")
_STATUS_COLUMNS = tuple(statuses.c["id", "status"])
_MEMBERS: dict[str, dict[Any, Any]] = {
    "status": {status.value: status for status in Status},
    "verdict": {None: None} | {verdict.value: verdict for verdict in Verdict},
}


def searched_recipient(message: AcceptedMessage) -> int | None:
    """Return the digest under which a message's recipient is indexed.

    History sees only a masked device token, so for a device the message carries the digest.
    """
    if message.kind in DEVICE_KINDS:
        return message.token_digest
    return recipient_digest(message.kind, message.to)


class HistoryRows:
    """Reads and writes history's tables within one transaction.

    `with_events` and `erased` cover messages in blocks too. The rest is for the row tables alone.
    """

    def __init__(self, backend: SqlBackend, connection: Connection) -> None:
        self.backend = backend
        self.connection = connection
        self.blocks = BlockRows(backend, connection)

    def messages(self, message_ids: Collection[str]) -> dict[str, AcceptedMessage]:
        loaded = self._load(AcceptedMessage, _MESSAGE_COLUMNS, message_ids)
        return {message.id: message for message in loaded}

    def steps(self, message_ids: Collection[str]) -> defaultdict[str, list[DeliveryEvent]]:
        """Return each message's delivery events, in any order."""
        return by_message(self._load(DeliveryEvent, _STEP_COLUMNS, message_ids))

    def statuses(self, message_ids: Collection[str]) -> dict[str, str]:
        """Return the status of each stored message, which is `ERASED` for an erased one."""
        return {row[0]: row[1] for row in self._select(_STATUS_COLUMNS, message_ids)}

    def erased(self, message_ids: Iterable[str | None]) -> set[str]:
        """Return the ids, among these, of messages that were erased with their recipient."""
        wanted = {key for key in message_ids if key and is_storable_id(key)}
        found = self.statuses(wanted)
        for theirs in self.blocks.statuses(set(map(block_of, wanted - found.keys()))).values():
            found |= theirs
        return {key for key in wanted if found.get(key) == ERASED}

    def ids(self, query: Select[str]) -> list[str]:
        """Run a query for message ids, and return them in ascending order."""
        return sorted([row[0] for row in self.backend.select_all(self.connection, query)])

    def with_events(self, message_ids: Collection[str]) -> dict[str, MessageWithEvents]:
        """Return each stored message with its events, oldest first."""
        found = self.messages(message_ids)
        theirs = self.steps(found)
        others = set(message_ids) - found.keys()
        blocks = self.blocks.messages(set(map(block_of, others)))
        for block in blocks.values():
            wanted = block.of_messages(others)
            shown = wanted.with_column("token_digest", [None] * len(wanted))
            found.update((each.id, each) for each in shown.events())
        for events in self.blocks.steps(blocks).values():
            theirs.update(by_message(events.of_messages(others).events()))
        return {
            key: (message, sorted(theirs.get(key, ()), key=identity))
            for key, message in found.items()
        }

    def add_messages(
        self, new: Sequence[AcceptedMessage], recipients: Iterable[int | None]
    ) -> None:
        """Insert messages that are not yet stored. `recipients` has each one's recipient digest."""
        if new:
            fields = list(self._stored(_MESSAGE_COLUMNS, new))
            fields[_DIGEST_PLACE] = recipients
            rows = zip(
                *fields,
                [label_digest(message.reference) for message in new],
                [label_digest(message.caller) for message in new],
                map(is_long_lived, new),
                strict=True,
            )
            self.backend.insert(self.connection, messages, rows)

    def add_steps(self, new: Sequence[DeliveryEvent]) -> None:
        """Insert delivery events that are not yet stored."""
        if new:
            rows = zip(*self._stored(_STEP_COLUMNS, new), strict=True)
            self.backend.insert(self.connection, steps, rows)

    def add_statuses(self, new: Sequence[tuple[str, str, int | None]]) -> None:
        """Insert the first status of new messages, given as (id, status, caller's digest)."""
        if new:
            keys, *rest = zip(*new, strict=True)
            stored = _as_stored(statuses.c.id, keys, self.connection.dialect)
            self.backend.insert(self.connection, statuses, zip(stored, *rest, strict=True))

    def set_status(self, message_ids: Collection[str], status: str) -> None:
        condition, parameters = self.backend.among(statuses.c.id, message_ids)
        update = statuses.update().where(condition).values(status=status)
        self.connection.execute(update, parameters)

    def delete(self, message_ids: Collection[str]) -> None:
        for key in (messages.c.id, steps.c.message_id, statuses.c.id):
            condition, parameters = self.backend.among(key, message_ids)
            self.connection.execute(key.table.delete().where(condition), parameters)

    def _stored(
        self, columns: Columns, events: Sequence[AcceptedMessage | DeliveryEvent]
    ) -> Iterator[Iterable[Any]]:
        fields = list(zip(*map(astuple, events), strict=True))
        if columns is _STEP_COLUMNS:
            del fields[_UNSTORED_PLACE]
        return map(_as_stored, columns, fields, repeat(self.connection.dialect))

    def _select(self, columns: Columns, keys: Collection[str]) -> Sequence[StoredRow]:
        return self.backend.select_by_ids(self.connection, columns, keys) if keys else ()

    def _load(self, shape: Any, columns: Columns, message_ids: Collection[str]) -> Iterable[Any]:
        rows = self._select(columns, message_ids)
        if not rows:
            return []
        dialect = repeat(self.connection.dialect)
        fields = list(map(_as_loaded, columns, zip(*rows, strict=True), dialect))
        if columns is _STEP_COLUMNS:
            fields.insert(_UNSTORED_PLACE, [0] * len(rows))
        loaded: list[Any] = convert(list(zip(*fields, strict=True)), list[shape])
        return loaded


def by_message(some: Iterable[DeliveryEvent]) -> defaultdict[str, list[DeliveryEvent]]:
    grouped = defaultdict(list)
    for event in some:
        grouped[event.message_id].append(event)
    return grouped


def identity(event: DeliveryEvent) -> tuple[float, int, Status]:
    """Return what tells an event from the others of its message. It also sorts them by time."""
    return event.at, event.delivery_id, event.status


def _as_stored(column: Column[Any], values: Sequence[Any], dialect: Dialect) -> Iterable[Any]:
    kind = column.type
    if isinstance(kind, MessageKey):
        return map(bytes.fromhex, values)
    if column.key in _MEMBERS:
        return [member and str(member) for member in values]
    if not isinstance(kind, TypeDecorator) or values.count(None) == len(values):
        return values
    if values.count(()) == len(values):
        return [None] * len(values)
    if isinstance(kind, AnyText) and not needs_escaping(values):
        return values
    return map(kind.process_bind_param, values, repeat(dialect))


def _as_loaded(column: Column[Any], values: Sequence[Any], dialect: Dialect) -> Iterable[Any]:
    kind = column.type
    if members := _MEMBERS.get(column.key):
        return map(members.__getitem__, values)
    if column is messages.c.recipient_digest:
        return [None] * len(values)
    if isinstance(kind, Boolean):
        return map(bool, values)
    if isinstance(kind, PackedContent):
        return [kind.process_result_value(bytes.fromhex(v), dialect) if v else None for v in values]
    if not isinstance(kind, TypeDecorator) or isinstance(kind, MessageKey):
        return values
    if isinstance(kind, AnyText) and not needs_escaping(values):
        return values
    return map(kind.process_result_value, values, repeat(dialect))
