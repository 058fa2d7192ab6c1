"""Stores dead letters. A handled one keeps its row, so reading it again cannot bring it back."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec.structs import asdict, astuple
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    LargeBinary,
    Row,
    Select,
    Table,
    Text,
    Update,
    func,
    select,
    tuple_,
)

from pabal.dead_letters.job_store import DeadLetterJobStore
from pabal.dead_letters.refusals import Refusal
from pabal.dead_letters.rules import (
    DeadLetter,
    DeadLetterJob,
    DeadLetterState,
    OriginalRecord,
    Position,
    Selection,
)
from pabal.domain.messages import TEST_ROUTE, Delivery
from pabal.domain.subscriptions import device_identity
from pabal.history.erasure import ANY_APP, Recipient, erased_at, erasure_times
from pabal.history.rows import HistoryRows
from pabal.holds.store import cancelled_among
from pabal.infra.sql.columns import AnyText, digest, escape, recipient_digest
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata

dead_letters = Table(
    "dead_letters",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("died_at", Double, nullable=False),
    Column("reason", AnyText, nullable=False),
    Column("cause", AnyText, nullable=False),
    Column("topic", AnyText),
    Column("partition", BigInteger),
    Column("offset", BigInteger),
    Column("lane", Text),
    Column("state", Text, nullable=False),
    Column("message_id", AnyText),
    Column("channel", Text),
    Column("provider", AnyText),
    Column("caller", AnyText),
    Column("expires_at", Double),
    Column("successor", BigInteger),
    Column("user_digest", BigInteger),
    Column("address_digest", BigInteger),
    Column("keep_until", Double, nullable=False),
    Column("original", LargeBinary),
    Column("job_id", Text),
    Index("dead_letters_by_state", "state", "died_at", "id"),
    Index("dead_letters_by_message", "message_id"),
    Index("dead_letters_by_user", "user_digest"),
    Index("dead_letters_by_address", "address_digest"),
    Index("dead_letters_by_expiry", "keep_until"),
)

_columns = dead_letters.c
_SELECT = select(*_columns[DeadLetter.__struct_fields__])
_ERASED = "erased"
_SEVERAL_RECIPIENTS = 0
"""The `address_digest` of a refused request with several recipients. Its `Refusal` lists them."""
_ORIGINALS_AT_ONCE = 100
_MOST_GROUPS = 100
_TIME_TO_COUNT = 25.0


class NewDeadLetter(NamedTuple):
    letter: DeadLetter
    original: OriginalRecord
    delivery: Delivery | None


class CauseGroup(NamedTuple):
    cause: str
    letters: int
    expired: int
    oldest: float
    newest: float


class DeadLetterStore:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.jobs = DeadLetterJobStore(database, _set_states)

    async def add(self, arrivals: Sequence[NewDeadLetter], keep_for: float) -> None:
        """Store dead letters, skipping repeats and those of erased or cancelled messages.

        A refused request is erased at once if it was written before a recipient's erasure.
        """
        backend = self._database.backend

        def add(connection: Connection) -> None:
            message_ids = [a.letter.message_id for a in arrivals]
            erased = HistoryRows(backend, connection).erased(message_ids)
            erased |= cancelled_among(connection, message_ids)
            rows = [_row(a, keep_for) for a in arrivals if a.letter.message_id not in erased]
            backend.insert_new(connection, dead_letters, rows)

        await self._database.run(Workload.HISTORY_WRITES, add)
        # After the commit, so that a concurrent erasure either finds the rows or is found here.
        if refusals := {a.letter.id: a.original.refusal for a in arrivals if a.original.refusal}:
            await self._database.run(Workload.HISTORY_WRITES, partial(self._erase_late, refusals))

    async def page(
        self,
        selection: Selection,
        state: DeadLetterState,
        after: Position | None,
        limit: int,
        *,
        newest_first: bool = False,
    ) -> list[DeadLetter]:
        order = _columns.died_at, _columns.id
        query = _SELECT.where(*_matching(selection, state)).limit(limit)
        query = query.order_by(*(column.desc() if newest_first else column for column in order))
        if after:
            query = query.where(tuple_(*order) < after if newest_first else tuple_(*order) > after)
        return msgspec.convert(await self._read(query), list[DeadLetter], from_attributes=True)

    async def replayed_by(self, job: DeadLetterJob, limit: int) -> list[DeadLetter]:
        """Return the first dead letters that a job replayed."""
        query = _SELECT.where(*_matching(job.selection, "replayed"), _columns.job_id == job.id)
        query = query.order_by(_columns.died_at, _columns.id).limit(limit)
        return msgspec.convert(await self._count(query), list[DeadLetter], from_attributes=True)

    async def of_messages(self, message_ids: Collection[str]) -> list[DeadLetter]:
        query = _SELECT.where(_columns.message_id.in_(message_ids), _columns.state != _ERASED)
        return msgspec.convert(await self._read(query), list[DeadLetter], from_attributes=True)

    async def originals(self, letters: Collection[DeadLetter]) -> dict[int, OriginalRecord]:
        """Return their original records by id, leaving out any erased or expired meanwhile."""
        return await self._originals([letter.id for letter in letters])

    async def groups(
        self, selection: Selection, state: DeadLetterState, now: float
    ) -> list[CauseGroup]:
        """Count the selected dead letters by cause, the largest group first."""
        query = select(
            _columns.cause,
            func.count(),
            func.count().filter(_columns.expires_at <= now),
            func.min(_columns.died_at),
            func.max(_columns.died_at),
        ).where(*_matching(selection, state))
        query = query.group_by(_columns.cause).order_by(func.count().desc(), _columns.cause)
        return [CauseGroup(*row) for row in await self._count(query.limit(_MOST_GROUPS))]

    async def count(self, selection: Selection) -> int:
        """Count the selected dead letters that are waiting."""
        query = select(func.count()).where(*_matching(selection, "waiting"))
        [[count]] = await self._count(query)
        return int(count)

    async def count_since(self, since: float) -> int:
        """Count the dead letters since this time, in any state, except test keys' own."""
        in_any_state = _columns.state.in_(get_args(DeadLetterState))  # So that the index serves.
        is_real = ~func.coalesce(_columns.topic, "", type_=Text).endswith(
            f".{TEST_ROUTE}", autoescape=True
        )
        query = select(func.count()).where(in_any_state, _columns.died_at >= since, is_real)
        [[count]] = await self._read(query)
        return int(count)

    async def erase(self, app: str, user: str, addresses: Collection[str]) -> None:
        """Erase an app's dead letters to a user or these addresses. None can be replayed."""
        theirs = (_columns.user_digest == digest(app, user)) | _columns.address_digest.in_(
            [digest(app, device_identity(address)) for address in addresses]
        )
        await self._database.change(_erasing(theirs))

    async def erase_refused(self, apps: Mapping[Recipient, str | None]) -> None:
        """Erase the refused requests that name a recipient in its app. None means every app."""
        times = {
            (recipient_digest(*to), ANY_APP if app is None else digest(app)): math.inf
            for to, app in apps.items()
        }
        wanted = [_SEVERAL_RECIPIENTS, *(recipient for recipient, _ in times)]
        found = await self._read(select(_columns.id).where(_columns.address_digest.in_(wanted)))
        for start in range(0, len(found), _ORIGINALS_AT_ONCE):
            page = found[start : start + _ORIGINALS_AT_ONCE]
            originals = await self._originals([row.id for row in page])
            refusals = {key: each.refusal for key, each in originals.items() if each.refusal}
            if erased := _naming_erased(refusals, times):
                await self._database.change(_erasing(_columns.id.in_(erased)))

    def _erase_late(self, refusals: Mapping[int, Refusal], connection: Connection) -> None:
        named = {each for refusal in refusals.values() for each in refusal.recipient_digests}
        times = erasure_times(HistoryRows(self._database.backend, connection), list(named))
        if erased := _naming_erased(refusals, times):
            connection.execute(_erasing(_columns.id.in_(erased)))

    async def _originals(self, keys: Collection[int]) -> dict[int, OriginalRecord]:
        rows = await self._read(select(_columns.id, _columns.original).where(_columns.id.in_(keys)))
        return {
            key: msgspec.msgpack.decode(value, type=OriginalRecord) for key, value in rows if value
        }

    async def _read(self, query: Select[*tuple[Any, ...]]) -> Sequence[Row[*tuple[Any, ...]]]:
        return await self._database.run(Workload.HISTORY_READS, lambda c: c.execute(query).all())

    async def _count(self, query: Select[*tuple[Any, ...]]) -> Sequence[Row[*tuple[Any, ...]]]:
        return await self._database.run(
            Workload.SLOW_READS, lambda c: c.execute(query).all(), _TIME_TO_COUNT
        )


def erase_dead_letters(connection: Connection, message_ids: Collection[str]) -> None:
    """Erase these messages' dead letters, within the caller's transaction."""
    connection.execute(_erasing(_columns.message_id.in_(message_ids)))


def _naming_erased(
    refusals: Mapping[int, Refusal], times: Mapping[tuple[int, int], float]
) -> list[int]:
    """Return the ids of the requests that were written before one of their recipients' erasure."""
    erased = {recipient for recipient, _ in times}
    return [
        key
        for key, refusal in refusals.items()
        if any(
            refusal.written_at <= erased_at(times, recipient, refusal.app_digest)
            for recipient in erased.intersection(refusal.recipient_digests)
        )
    ]


def _erasing(which: ColumnElement[bool]) -> Update:
    blanks = dict.fromkeys(("message_id", "user_digest", "address_digest", "original"))
    return dead_letters.update().where(which).values(state=_ERASED, **blanks)


def _row(arrival: NewDeadLetter, keep_for: float) -> tuple[object, ...]:
    letter, original, delivery = arrival
    user = address = None
    if delivery:
        message = delivery.message
        user = digest(message.app, message.to) if message.kind == "user" else None
        address = digest(message.app, device_identity(delivery.address))
    elif original.refusal and (named := original.refusal.recipient_digests):
        address = named[0] if len(named) == 1 else _SEVERAL_RECIPIENTS
    fields = (escape(field) if isinstance(field, str) else field for field in astuple(letter))
    return *fields, user, address, letter.died_at + keep_for, msgspec.msgpack.encode(original), None


def _matching(selection: Selection, state: DeadLetterState) -> list[ColumnElement[bool]]:
    conditions = [_columns.state == state]
    for name, value in asdict(selection).items():
        match name:
            case _ if value is None:
                pass
            case "cause":
                conditions.append((_columns.cause == value) | (_columns.reason == value))
            case "since":
                conditions.append(_columns.died_at >= value)
            case "until":
                conditions.append(_columns.died_at < value)
            case _:
                conditions.append(_columns["message_id" if name == "message" else name] == value)
    return conditions


def _set_states(connection: Connection, states: Mapping[int, DeadLetterState], job_id: str) -> None:
    by_state = defaultdict(list)
    for letter_id, state in states.items():
        by_state[state].append(letter_id)
    # Not `= 'waiting'`, for which a planner may walk every waiting letter.
    kept = dead_letters.update().where(_columns.state != _ERASED)
    for state, letter_ids in by_state.items():
        connection.execute(
            kept.where(_columns.id.in_(letter_ids)).values(state=state, job_id=job_id)
        )
