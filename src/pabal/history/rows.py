"""Events to rows and back. It goes a column at a time, which spares most calls for each value."""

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

Story = tuple[AcceptedMessage, list[DeliveryEvent]]

# The last field, `token_digest`, is stored as the recipient's digest.
_MESSAGE_COLUMNS = tuple(messages.c[AcceptedMessage.__struct_fields__[:-1]])
_STEP_COLUMNS = tuple(steps.c[DeliveryEvent.__struct_fields__])
_STATUS_COLUMNS = tuple(statuses.c["id", "status"])
_MEMBERS: dict[str, dict[Any, Any]] = {
    "status": {status.value: status for status in Status},
    "verdict": {None: None} | {verdict.value: verdict for verdict in Verdict},
}


def searched_recipient(message: AcceptedMessage) -> int | None:
    """Returns the digest by which it is found. History never sees the whole of a device token."""
    if message.kind in DEVICE_KINDS:
        return message.token_digest
    return recipient_digest(message.kind, message.to)


class HistoryRows:
    """The messages and steps, as one transaction sees them."""

    def __init__(self, backend: SqlBackend, connection: Connection) -> None:
        self.backend = backend
        self.connection = connection

    def messages(self, message_ids: Collection[str]) -> dict[str, AcceptedMessage]:
        loaded = self._load(AcceptedMessage, _MESSAGE_COLUMNS, message_ids)
        return {message.id: message for message in loaded}

    def steps(self, message_ids: Collection[str]) -> defaultdict[str, list[DeliveryEvent]]:
        """By message, in any order."""
        return by_message(self._load(DeliveryEvent, _STEP_COLUMNS, message_ids))

    def statuses(self, message_ids: Collection[str]) -> dict[str, str]:
        """Of those that are stored, or were erased."""
        return {row[0]: row[1] for row in self._select(_STATUS_COLUMNS, message_ids)}

    def erased(self, message_ids: Iterable[str | None]) -> set[str]:
        """Those that went with their recipient."""
        found = self.statuses({key for key in message_ids if key and is_storable_id(key)})
        return {key for key, status in found.items() if status == ERASED}

    def ids(self, query: Select[str]) -> list[str]:
        """Lowest first."""
        return sorted([row[0] for row in self.backend.select_all(self.connection, query)])

    def stories(self, message_ids: Collection[str]) -> dict[str, Story]:
        """Of those whose message is stored, with the steps oldest first."""
        found = self.messages(message_ids)
        theirs = self.steps(found)
        return {
            key: (message, sorted(theirs.get(key, ()), key=identity))
            for key, message in found.items()
        }

    def add_messages(
        self, new: Sequence[AcceptedMessage], recipients: Iterable[int | None]
    ) -> None:
        """None may be stored already. `recipients` has the digest of each one's."""
        if new:
            rows = zip(
                *self._stored(_MESSAGE_COLUMNS, new),
                recipients,
                [label_digest(message.reference) for message in new],
                [label_digest(message.caller) for message in new],
                map(is_long_lived, new),
                strict=True,
            )
            self.backend.insert(self.connection, messages, rows)

    def add_steps(self, new: Sequence[DeliveryEvent]) -> None:
        """None may be stored already."""
        if new:
            rows = zip(*self._stored(_STEP_COLUMNS, new), strict=True)
            self.backend.insert(self.connection, steps, rows)

    def add_statuses(self, new: Sequence[tuple[str, str, int | None]]) -> None:
        """Each is an id that has none yet, its status and its caller's digest."""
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
        fields = zip(*map(astuple, events), strict=True)
        return map(_as_stored, columns, fields, repeat(self.connection.dialect))

    def _select(self, columns: Columns, keys: Collection[str]) -> Sequence[StoredRow]:
        return self.backend.select_by_ids(self.connection, columns, keys) if keys else ()

    def _load(self, shape: Any, columns: Columns, message_ids: Collection[str]) -> Iterable[Any]:
        rows = self._select(columns, message_ids)
        fields = map(_as_loaded, columns, zip(*rows, strict=True), repeat(self.connection.dialect))
        return convert(list(zip(*fields, strict=True)), list[shape]) if rows else []


def by_message(some: Iterable[DeliveryEvent]) -> defaultdict[str, list[DeliveryEvent]]:
    grouped = defaultdict(list)
    for step in some:
        grouped[step.message_id].append(step)
    return grouped


def identity(step: DeliveryEvent) -> tuple[float, int, Status]:
    """Among the steps of its message."""
    return step.at, step.delivery_id, step.status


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
    if isinstance(kind, Boolean):
        return map(bool, values)
    if isinstance(kind, PackedContent):
        return [kind.process_result_value(bytes.fromhex(v), dialect) if v else None for v in values]
    if not isinstance(kind, TypeDecorator) or isinstance(kind, MessageKey):
        return values
    if isinstance(kind, AnyText) and not needs_escaping(values):
        return values
    return map(kind.process_result_value, values, repeat(dialect))
