"""Stores each caller's webhook, and the queue of messages that it has yet to be told about.

The queue, `notices`, has one row for a message. The status to send is not in it, but is read from
history at each attempt. So a message has one request in flight at most, and never a stale one.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct, convert
from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    Select,
    Table,
    Text,
    bindparam,
    case,
    exists,
    func,
    select,
)

from pabal.infra.sql.columns import AnyText, escape
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata

callbacks = Table(
    "callbacks",
    metadata,
    Column("caller", AnyText, primary_key=True),
    Column("url", Text, nullable=False),
    Column("secret", Text, nullable=False),
    Column("old_secrets", JSON, nullable=False),
    Column("set_by", AnyText, nullable=False),
    Column("set_at", Double, nullable=False),
    Column("last_failure", Text),
    Column("last_failed_at", Double),
)

# `due` is null once the caller is up to date, and the end of the lease during an attempt.
# `changed` says that history has had new events since the last attempt began.
notices = Table(
    "notices",
    metadata,
    Column("message_id", Text, primary_key=True),
    Column("caller", AnyText, nullable=False),
    Column("due", Double),
    Column("changed", Boolean, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("told", Text),
    Column("keep_until", Double, nullable=False),
    Index("notices_by_time", "caller", "due"),
    Index("notices_by_expiry", "keep_until"),
    sqlite_with_rowid=False,
)

_OLD_SECRETS_KEPT = 4
_TIME_TO_COUNT = 3600
"""`keep_until` is this long after the time to give up, so that `give_up` finds a notice first."""
_DELETIONS = 5000

# A sender runs these for every few requests, and building one costs more than running it.
_IDS = bindparam("ids", type_=Text, expanding=True)
_NOW = bindparam("now", type_=Double)
_WHOSE = bindparam("whose", type_=AnyText)
_CALLBACK = select(callbacks).where(callbacks.c.caller == _WHOSE)
# Writers that all take their locks in key order cannot deadlock.
_LOCKING = (
    select(notices.c.message_id)
    .where(notices.c.message_id.in_(_IDS))
    .order_by(notices.c.message_id)
    .with_for_update()
    .correlate(None)
)
# The subtraction keeps the planner off the index of expiries, which selects nearly every row.
_IS_DUE = (notices.c.due <= _NOW) & (notices.c.keep_until - _TIME_TO_COUNT > _NOW)
_ALL_CALLERS = select(callbacks.c.caller)
_CALLERS_DUE = _ALL_CALLERS.where(exists().where(notices.c.caller == callbacks.c.caller, _IS_DUE))
_NEXT_DUE = (
    select(*notices.c["message_id", "failures", "told"])
    .where(notices.c.caller == _WHOSE, _IS_DUE)
    .order_by(notices.c.due)
    .limit(bindparam("most", type_=Integer))
    .with_for_update(skip_locked=True)
)
_LEASE = notices.update().where(notices.c.message_id.in_(_IDS)).values(changed=False)
_STILL_OURS = notices.update().where(
    notices.c.message_id.in_(_LOCKING), notices.c.due == bindparam("leased_until")
)
_UP_TO_DATE = _STILL_OURS.values(due=case((notices.c.changed, _NOW)), failures=0)
_FAILED = _STILL_OURS.values(due=bindparam("retry_at"), failures=notices.c.failures + 1)


class Callback(Struct, frozen=True):
    """A caller's webhook: its URL, signing secrets and last failure."""

    caller: str
    url: str
    secret: str
    old_secrets: list[tuple[str, float]]
    """Oldest first, each with the time until which it signs too."""
    set_by: str
    set_at: float
    last_failure: str | None
    last_failed_at: float | None

    def secrets(self, now: float) -> list[str]:
        return [self.secret, *(secret for secret, until in self.old_secrets if until > now)]


class PendingCallback(NamedTuple):
    """A queued message whose callback this process has leased."""

    message_id: str
    failures: int
    """The number of failed attempts in a row."""
    acknowledged: str | None
    """What the receiver last acknowledged."""
    leased_until: float


class AttemptResult(NamedTuple):
    """How an attempt ended: with the receiver up to date, or with a time to try again."""

    pending: PendingCallback
    acknowledged: str | None
    retry_at: float | None = None
    failure: str | None = None
    """The error code, if the request to the receiver failed."""


class CallbackStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._backend = database.backend

    async def put(self, caller: str, url: str, secret: str, by: str, now: float) -> Callback:
        """Set a caller's URL. `secret` is used only if the caller had no callback."""
        values = {"url": url, "set_by": by, "set_at": now}
        values |= {"last_failure": None, "last_failed_at": None}
        new = self._backend.upsert(callbacks).values(
            caller=caller, secret=secret, old_secrets=[], **values
        )

        def put(connection: Connection) -> Callback:
            connection.execute(new.on_conflict_do_update(index_elements=["caller"], set_=values))
            return _read(connection, _CALLBACK, caller)[0]

        return await self._database.run(Workload.CHANGES, put)

    async def rotate(self, caller: str, secret: str, now: float, until: float) -> Callback | None:
        """Replace the secret. Earlier ones sign up to `until`. None if there is no callback."""

        def rotate(connection: Connection) -> Callback | None:
            for before in _read(connection, _CALLBACK.with_for_update(), caller):
                earlier = [*before.old_secrets, (before.secret, until)]
                old = [(one, min(end, until)) for one, end in earlier if min(end, until) > now]
                change = callbacks.update().where(callbacks.c.caller == caller)
                connection.execute(
                    change.values(secret=secret, old_secrets=old[-_OLD_SECRETS_KEPT:])
                )
                return _read(connection, _CALLBACK, caller)[0]
            return None

        return await self._database.run(Workload.CHANGES, rotate)

    async def delete(self, caller: str) -> None:
        await self._database.change(callbacks.delete().where(callbacks.c.caller == caller))

    async def all(self) -> list[Callback]:
        query = select(callbacks).order_by(callbacks.c.caller)
        return await self._database.run(Workload.SETTINGS_READS, lambda c: _read(c, query))

    async def waiting(self, caller: str) -> int:
        """Count the messages that the caller has yet to be told about."""
        query = select(func.count()).where(notices.c.caller == caller, notices.c.due.is_not(None))
        return await self._database.run(
            Workload.HISTORY_READS, lambda c: c.execute(query).scalar_one()
        )

    async def callers(self, due_by: float | None = None) -> set[str]:
        """Return the callers that have a webhook; with `due_by`, only those with a callback due."""
        query = _ALL_CALLERS if due_by is None else _CALLERS_DUE
        return await self._database.run(
            Workload.SETTINGS_READS, lambda c: set(c.scalars(query, {"now": due_by}))
        )

    async def enqueue(
        self, ids: Mapping[str, Collection[str]], now: float, give_up_at: float
    ) -> None:
        """Queue a callback for these messages, by caller. A lease or a backoff is not cut short."""
        keep_until = give_up_at + _TIME_TO_COUNT
        rows = [
            (message_id, escape(caller), now, True, 0, None, keep_until)
            for caller in ids
            for message_id in ids[caller]
        ]
        is_new = notices.c.changed & (notices.c.keep_until == keep_until)
        known = notices.c.message_id.in_(_LOCKING.where(~is_new))
        due = func.coalesce(notices.c.due, now)
        change = notices.update().where(known).values(due=due, changed=True, keep_until=keep_until)

        def enqueue(connection: Connection) -> None:
            self._backend.insert_new(connection, notices, rows)
            connection.execute(change, {"ids": [row[0] for row in rows]})

        await self._database.run(Workload.FOLLOW_UP_WRITES, enqueue)

    async def exchange(
        self,
        caller: str,
        results: Sequence[AttemptResult],
        limit: int,
        now: float,
        leased_until: float,
    ) -> tuple[Callback | None, list[PendingCallback]]:
        """Record finished attempts, and lease up to `limit` callbacks that are due.

        No other process gets those until their result is recorded or the lease is over.
        """

        def exchange(connection: Connection) -> tuple[Callback | None, list[PendingCallback]]:
            if results:
                _record_results(connection, caller, results, now)
            for callback in _read(connection, _CALLBACK, caller):
                return callback, _lease(connection, caller, limit, now, leased_until)
            return None, []

        return await self._database.run(Workload.FOLLOW_UP_WRITES, exchange)

    async def give_up(self, now: float) -> tuple[Counter[str], bool]:
        """Delete a batch of queued callbacks whose time is over.

        Returns how many were never acknowledged, by caller, and whether there may be more. Only one
        process counts each.
        """
        over = select(notices.c.message_id).where(notices.c.keep_until <= now + _TIME_TO_COUNT)
        some = over.limit(_DELETIONS).with_for_update(skip_locked=True).correlate(None)
        delete = notices.delete().where(notices.c.message_id.in_(some))

        def give_up(connection: Connection) -> tuple[Counter[str], bool]:
            rows = connection.execute(delete.returning(notices.c.caller, notices.c.due)).all()
            listening = set(connection.scalars(_ALL_CALLERS))
            undelivered = (
                caller for caller, due in rows if due is not None and caller in listening
            )
            return Counter(undelivered), len(rows) == _DELETIONS

        return await self._database.run(Workload.FOLLOW_UP_WRITES, give_up)


def _read(
    connection: Connection, query: Select[*tuple[Any, ...]], caller: str | None = None
) -> list[Callback]:
    rows = connection.execute(query, {"whose": caller}).all()
    return convert(rows, list[Callback], from_attributes=True)


def _lease(
    connection: Connection, caller: str, limit: int, now: float, until: float
) -> list[PendingCallback]:
    rows = connection.execute(_NEXT_DUE, {"whose": caller, "now": now, "most": limit}).all()
    if rows:
        connection.execute(_LEASE, {"ids": [row[0] for row in rows], "due": until})
    return [
        PendingCallback(message_id, failures, acknowledged, until)
        for message_id, failures, acknowledged in rows
    ]


def _record_results(
    connection: Connection, caller: str, results: Sequence[AttemptResult], now: float
) -> None:
    alike = defaultdict(list)
    for pending, acknowledged, retry_at, _ in results:
        alike[pending.leased_until, acknowledged, retry_at].append(pending.message_id)
    if len(alike) > 1:
        connection.execute(_LOCKING, {"ids": [one.pending.message_id for one in results]}).all()
    for (leased_until, acknowledged, retry_at), ids in alike.items():
        change, when = (
            (_FAILED, {"retry_at": retry_at}) if retry_at else (_UP_TO_DATE, {"now": now})
        )
        connection.execute(
            change, {"ids": ids, "leased_until": leased_until, "told": acknowledged, **when}
        )
    if failure := next((one.failure for one in reversed(results) if one.failure), None):
        change = callbacks.update().where(callbacks.c.caller == caller)
        connection.execute(change.values(last_failure=failure, last_failed_at=now))
