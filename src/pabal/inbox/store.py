"""Stores users' inboxes. Every query reads one user's range of an index."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec.json import Decoder
from sqlalchemy import (
    ColumnElement,
    Connection,
    Delete,
    Row,
    Update,
    bindparam,
    func,
    select,
    tuple_,
)

from pabal.domain.ids import accepted_at
from pabal.domain.messages import Message
from pabal.inbox.rules import (
    InboxAction,
    InboxContent,
    InboxCursor,
    InboxEntry,
    InboxFilter,
    InboxPage,
)
from pabal.inbox.tables import IS_UNREAD, inbox_entries, owner_of
from pabal.infra.sql.columns import as_json
from pabal.infra.sql.database import Database, Workload
from pabal.infra.times import optional_utc_datetime, utc_datetime_ms
from pabal.users.erasure_times import last_erased

_CHANGES_AT_ONCE = 5000

_c = inbox_entries.c
_COUNT_UNREAD = select(func.count()).where(_c.owner == bindparam("owner"), IS_UNREAD)
_FILTERS: dict[InboxFilter, ColumnElement[bool]] = {
    "active": _c.archived_at.is_(None),
    "unread": IS_UNREAD,
    "archived": _c.archived_at.is_not(None),
}
_ACTIONS = {
    "read": (_c.read_at, True),
    "unread": (_c.read_at, False),
    "archive": (_c.archived_at, True),
    "unarchive": (_c.archived_at, False),
}
"""The time that each action changes, and whether it sets that time or clears it."""

_decode_content = Decoder(InboxContent).decode


class InboxStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(
        self, messages: Sequence[Message], now: float, keep_for: float, *, is_urgent: bool
    ) -> set[str]:
        """Store an entry for each message that has none yet.

        Returns the ids of those left out because their user was erased after they were accepted.
        """
        backend, run = self._database.backend, self._database.run
        reads = Workload.RECIPIENT_LOOKUPS if is_urgent else Workload.FOLLOW_UP_READS
        writes = Workload.FALLBACKS if is_urgent else Workload.FOLLOW_UP_WRITES

        def insert(connection: Connection) -> None:
            erased = self._of_erased_users(messages, connection)
            rows = [_row(each, now, keep_for) for each in messages if each.id not in erased]
            backend.insert_new(connection, inbox_entries, rows)

        await run(writes, insert)
        # An erasure that ran beside the insert could not see its rows, so look once more.
        if erased := await run(reads, partial(self._of_erased_users, messages)):
            keys = [
                (owner_of(each.app, each.to), each.id) for each in messages if each.id in erased
            ]
            await self._database.change(
                inbox_entries.delete().where(tuple_(_c.owner, _c.id).in_(keys))
            )
        return erased

    async def page(
        self, app: str, user: str, status: InboxFilter, after: InboxCursor | None, limit: int
    ) -> InboxPage:
        owner = owner_of(app, user)
        query = (
            select(inbox_entries)
            .where(_c.owner == owner, _FILTERS[status])
            .order_by(_c.created_ms.desc(), _c.id.desc())
            .limit(limit + 1)
        )
        if after:
            query = query.where(tuple_(_c.created_ms, _c.id) < tuple(after))

        def read(connection: Connection) -> InboxPage:
            rows = connection.execute(query).all()
            shown, cursor = rows[:limit], None
            if len(rows) > limit:
                cursor = str(InboxCursor(shown[-1].created_ms, shown[-1].id))
            return InboxPage(list(map(_entry, shown)), _count_unread(owner, connection), cursor)

        return await self._database.run(Workload.HISTORY_READS, read)

    async def unread(self, app: str, user: str) -> int:
        """Count the user's entries that are neither read nor archived."""
        count = partial(_count_unread, owner_of(app, user))
        return await self._database.run(Workload.HISTORY_READS, count)

    async def apply(
        self, app: str, user: str, action: InboxAction, ids: Sequence[str] | None
    ) -> None:
        """Change these entries of the user's, or all if `ids` is None. Unknown ids are ignored."""
        column, is_set = _ACTIONS[action]
        wanted = [column.is_(None) if is_set else column.is_not(None)]
        if ids is not None:
            wanted.append(_c.id.in_(ids))
        update = inbox_entries.update().values({column: time.time() if is_set else None})
        await self._in_batches(update, owner_of(app, user), *wanted)

    async def erase(self, app: str, user: str) -> None:
        """Delete a user's entries. Record the erasure first, which keeps queued messages out."""
        await self._in_batches(inbox_entries.delete(), owner_of(app, user))

    async def _in_batches(
        self, statement: Update | Delete, owner: bytes, *conditions: ColumnElement[bool]
    ) -> None:
        """Run a statement over a user's matching entries, which it must make stop matching."""
        some = select(_c.id).where(_c.owner == owner, *conditions).limit(_CHANGES_AT_ONCE)
        # Locked in one order, so that two devices that mark everything at once do not deadlock.
        locked = some.order_by(_c.id).with_for_update().correlate(None)
        batch = statement.where(_c.owner == owner, _c.id.in_(locked))
        while await self._database.change(batch) == _CHANGES_AT_ONCE:
            pass

    def _of_erased_users(self, messages: Sequence[Message], connection: Connection) -> set[str]:
        users = {(each.app, each.to) for each in messages}
        times = last_erased(self._database.backend, connection, users)
        return {
            each.id
            for each in messages
            if (at := times.get((each.app, each.to))) and accepted_at(each.id) <= at
        }


def _count_unread(owner: bytes, connection: Connection) -> int:
    return connection.execute(_COUNT_UNREAD, {"owner": owner}).scalar_one()


def _row(message: Message, now: float, keep_for: float) -> tuple[object, ...]:
    owner, content = owner_of(message.app, message.to), as_json(message.content)
    return owner, message.id, int(now * 1000), message.category, content, None, None, now + keep_for


def _entry(row: Row[Any]) -> InboxEntry:
    content = _decode_content(row.content)
    return InboxEntry(
        id=row.id,
        title=content.title,
        body=content.body,
        image=content.image,
        link=content.link,
        data=content.data or {},
        category=row.category,
        created_at=utc_datetime_ms(row.created_ms / 1000),
        read=row.read_at is not None,
        read_at=optional_utc_datetime(row.read_at),
        archived=row.archived_at is not None,
    )
