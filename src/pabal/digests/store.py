"""Stores the messages that wait for a digest.

A row is open until `claim` gives it a digest's id, which never changes. It is emptied once that
digest is in the log, and then only keeps a replay of its message from joining another.
"""

from collections.abc import Callable, Collection, Sequence

from msgspec.json import Decoder
from msgspec.structs import replace
from sqlalchemy import Column, Connection, Double, Index, Table, Text, bindparam, func, select

from pabal.digests.rules import MAX_MESSAGES, DigestItem, group_of
from pabal.domain.ids import accepted_at
from pabal.domain.messages import Content, FallbackChannel, Message
from pabal.infra.sql.columns import as_json
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata, partial_index
from pabal.settings.table import DAY
from pabal.users.erasure_times import last_erased

LEASE = 15.0
"""Seconds after which another process takes over a digest that was claimed and not finished."""

digest_items = Table(
    "digest_items",
    metadata,
    Column("id", Text, primary_key=True),
    Column("group_key", Text),  # Only while it is open.
    Column("digest_id", Text),  # Only while it is claimed.
    Column("due_at", Double),  # The end of its window, and then of its lease.
    Column("message", Text),
    Column("request", Text),
    Column("keep_until", Double, nullable=False),
    Index("digest_items_by_expiry", "keep_until"),
)
_c = digest_items.c
for _name in ("group_key", "digest_id", "due_at"):
    digest_items.append_constraint(
        partial_index(f"digest_items_by_{_name}", _name, where=_c[_name].is_not(None))
    )

_NEXT_DUE = select(func.min(_c.due_at)).where(_c.due_at.is_not(None))
_EMPTY = digest_items.update().values(
    group_key=None, digest_id=None, due_at=None, message=None, request=None
)
_OPEN_IDS = select(_c.id).where(_c.group_key == bindparam("group")).order_by(_c.id)
_SEAL = (
    digest_items.update()
    .where(
        _c.id.in_(_OPEN_IDS.limit(MAX_MESSAGES).correlate(None)),
        _c.digest_id.is_(None),  # Checked again after waiting for another process's claim.
        _c.message.is_not(None),
    )
    .values(group_key=None, digest_id=bindparam("digest"), due_at=bindparam("lease"))
)
_ITEMS = select(_c.message, _c.request).where(_c.digest_id == bindparam("digest")).order_by(_c.id)
_decode_message = Decoder(Message).decode


class DigestStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, messages: Sequence[Message], now: float) -> None:
        """Store messages that have a digest part. One that was stored before is ignored."""

        def insert(connection: Connection) -> None:
            rows = [_row(each, now) for each in self._not_erased(messages, connection)]
            self._database.backend.insert_new(connection, digest_items, rows)

        await self._database.run(Workload.FOLLOW_UP_WRITES, insert)

    async def withdraw(self, message_id: str) -> bool:
        """Keep a message out of its digest. Return False if its window has already ended."""
        still_open = digest_items.update().where(_c.id == message_id, _c.group_key.is_not(None))
        return await self._database.change(still_open.values(request=None)) > 0

    async def next_due(self) -> float | None:
        """Return when the first window or lease ends, or None if nothing waits."""
        due_at: float | None = await self._database.run(
            Workload.FOLLOW_UP_READS, lambda c: c.scalar(_NEXT_DUE)
        )
        return due_at

    async def claim(
        self, due_by: float, now: float, new_id: Callable[[], str], limit: int
    ) -> list[str]:
        """Return the ids of up to `limit` digests to send: new ones, and abandoned ones again.

        A group's window ends with that of its oldest message, and takes all its open messages.
        """
        due = select(_c.group_key, _c.digest_id).where(_c.due_at <= due_by)
        lease = now + LEASE

        def claim(connection: Connection) -> list[str]:
            rows = connection.execute(due.order_by(_c.due_at).limit(limit)).all()
            claimed = []
            # Sorted, so that processes take their locks in one order.
            for digest_id in sorted({row.digest_id for row in rows if row.digest_id}):
                renew = digest_items.update().where(_c.digest_id == digest_id, _c.due_at <= due_by)
                if connection.execute(renew.values(due_at=lease)).rowcount:
                    claimed.append(digest_id)
            for group in sorted({row.group_key for row in rows if row.group_key}):
                digest_id = new_id()
                values = {"group": group, "digest": digest_id, "lease": lease}
                if connection.execute(_SEAL, values).rowcount:
                    claimed.append(digest_id)
            return claimed

        return await self._database.run(Workload.FOLLOW_UP_WRITES, claim)

    async def items(self, digest_id: str) -> list[DigestItem]:
        """Return a claimed digest's messages, oldest first, less those that were erased."""

        def read(connection: Connection) -> list[DigestItem]:
            rows = connection.execute(_ITEMS, {"digest": digest_id})
            items = [DigestItem(_decode_message(message), request) for message, request in rows]
            kept = {each.id for each in self._not_erased([i.message for i in items], connection)}
            return [item for item in items if item.message.id in kept]

        return await self._database.run(Workload.FOLLOW_UP_READS, read)

    async def finish(self, digest_ids: Collection[str]) -> None:
        """Empty the rows of digests that are now in the log."""
        finish = _EMPTY.where(_c.digest_id.in_(digest_ids))
        await self._database.run(Workload.FOLLOW_UP_WRITES, lambda c: c.execute(finish).rowcount)

    def _not_erased(self, messages: Sequence[Message], connection: Connection) -> list[Message]:
        users = {(each.app, each.to) for each in messages}
        times = last_erased(self._database.backend, connection, users) if users else {}
        return [m for m in messages if accepted_at(m.id) > times.get((m.app, m.to), 0)]


def erase_digest_items(connection: Connection, message_ids: Collection[str]) -> None:
    """Remove all that is stored about these messages, which then join no digest."""
    connection.execute(_EMPTY.where(_c.id.in_(message_ids)))


def cancel_digest_item(connection: Connection, message_id: str) -> None:
    """Remove a cancelled message's variables. It ends as cancelled when its window does."""
    connection.execute(digest_items.update().where(_c.id == message_id).values(request=None))


def _row(message: Message, now: float) -> tuple[object, ...]:
    part, empty = message.digest, Content()
    assert part is not None
    fallback = tuple(FallbackChannel(later.channel, empty) for later in message.fallback)
    bare = as_json(replace(message, content=empty, fallback=fallback, digest=None))
    due_at, keep_until = now + part.window, max(message.expires_at, now + part.window) + DAY
    return message.id, group_of(message), None, due_at, bare, part.request, keep_until
