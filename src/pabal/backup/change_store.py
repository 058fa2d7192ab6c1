"""Reads from one database the changes that a restore must not undo, and applies them to another."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import asdict, replace
from sqlalchemy import Connection, func, select

from pabal.backup.changes import (
    Cancellation,
    Change,
    ConsentChange,
    Erasure,
    InheritedRefusal,
    KeyEnd,
    LostAddress,
    Suppression,
)
from pabal.consent import feed, inherited_refusals, tables
from pabal.consent.rules import ConsentLevel, ConsentStatement
from pabal.consent.store import ConsentStore, Subject, digest_of
from pabal.erasure.replay import ErasureReplay
from pabal.holds.store import cancellations
from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import unescape
from pabal.infra.sql.database import Database, Workload
from pabal.keys.tables import api_keys
from pabal.suppressions.store import suppressions
from pabal.users.lost_addresses import AddressLoss, repeat_losses
from pabal.users.tables import erasures, lost_addresses

T = TypeVar("T")

_TIME_TO_READ, _TIME_TO_WRITE = 3600.0, 60.0
_AT_ONCE = 1000
_ERASED = "erased"
"""The source of a refusal whose owner has been erased."""


async def read_changes(database: Database, since: float) -> list[Change]:
    """Return the changes made since then, and those whose time is not kept, oldest first."""

    def read(connection: Connection) -> list[Change]:
        consents = _read_consents(database.backend, since, connection)
        return [*consents, *_read_others(since, connection)]

    changes = await database.run(Workload.SLOW_READS, read, _TIME_TO_READ)
    return sorted(changes, key=lambda change: change.recorded_at)


async def apply_changes(database: Database, changes: Collection[Change]) -> None:
    """Apply changes, given in any order. Repeating the call, after a failure too, is harmless."""
    replay = ErasureReplay(database)
    await replay.erase(
        [(e.recipient, e.app, e.recorded_at, e.keep_until) for e in _of(Erasure, changes)]
    )
    consents = [_as_erasure_left_it(replay, each) for each in _of(ConsentChange, changes)]
    for some in _in_batches(list(filter(None, consents))):
        await _apply_consents(ConsentStore(database), some)
    losses = [
        AddressLoss(each.address_digest, each.user_digest, each.recorded_at, each.keep_until)
        for each in _of(LostAddress, changes)
    ]
    for lost in _in_batches(losses):
        repeat = partial(repeat_losses, database.backend, lost)
        await database.run(Workload.CHANGES, repeat, _TIME_TO_WRITE, by_key=True)
    others = [c for c in changes if not isinstance(c, Erasure | ConsentChange | LostAddress)]
    for other in _in_batches(others):
        apply = partial(_apply_others, database.backend, replay, other)
        await database.run(Workload.CHANGES, apply, _TIME_TO_WRITE)


def _read_consents(backend: SqlBackend, since: float, connection: Connection) -> Iterator[Change]:
    rows = connection.execute(select(tables.changes).where(tables.changes.c.recorded_at >= since))
    for some in _in_batches(rows.all()):
        names = feed.names_of(backend, connection, [row.subject for row in some])
        for subject, answer, at, source, by, recorded_at in some:
            said = ConsentLevel(answer), at, unescape(source), by and unescape(by)
            yield ConsentChange(recorded_at, subject, *said, names.get(subject))
    # Erasure deletes a person's changes, and keeps only their refusal.
    c = tables.consents.c
    kept = select(c.subject, c.at).where(c.source == _ERASED, c.answer == ConsentLevel.REFUSED)
    for subject, at in connection.execute(kept):
        yield ConsentChange(0, subject, ConsentLevel.REFUSED, at, _ERASED, None, None)


def _read_others(since: float, connection: Connection) -> Iterator[Change]:
    def rows_since(time: Any, columns: Any) -> Any:
        return connection.execute(select(time, *columns).where(time >= since))

    for subject, at in connection.execute(select(tables.inherited_refusals)):
        yield InheritedRefusal(0, subject, at)
    e, s, c, k = erasures.c, suppressions.c, cancellations.c, api_keys.c
    for row in rows_since(e.at, e["recipient_digest", "app_digest", "keep_until"]):
        yield Erasure(*row)
    for row in rows_since(lost_addresses.c.at, lost_addresses.c[LostAddress.__struct_fields__[1:]]):
        yield LostAddress(*row)
    for row in rows_since(s.created_at, s[Suppression.__struct_fields__[1:]]):
        yield Suppression(*row)
    for row in rows_since(c.at, c[Cancellation.__struct_fields__[1:]]):
        yield Cancellation(*row)
    ended = (k.revoked_at >= since) | (k.expires_at >= since)
    for key_id, *times in connection.execute(select(k.id, k.revoked_at, k.expires_at).where(ended)):
        yield KeyEnd(0, key_id, *times)


def _as_erasure_left_it(replay: ErasureReplay, change: ConsentChange) -> ConsentChange | None:
    """Drop a consent of someone who was erased after it. Of a refusal, drop only the name."""
    whose = change.whose
    if not whose or replay.erased_at(whose.app, (whose.kind, whose.to)) < change.recorded_at:
        return change
    is_refusal = change.answer is ConsentLevel.REFUSED
    return replace(change, source=_ERASED, recorded_by=None, whose=None) if is_refusal else None


async def _apply_consents(store: ConsentStore, changes: Sequence[ConsentChange]) -> None:
    in_force = await store.in_force([each.subject for each in changes if each.source == _ERASED])
    by_recorder: dict[str | None, list[tuple[Subject, ConsentStatement]]] = defaultdict(list)
    for change in changes:
        statement = ConsentStatement(change.answer, change.at, change.source)
        if in_force.get(change.subject) != statement:
            # The name of a device is a masked token, from which its digest does not follow.
            is_named = change.whose and digest_of(change.whose) == change.subject
            subject = change.whose if change.whose and is_named else change.subject
            by_recorder[change.recorded_by].append((subject, statement))
    for recorder, said in by_recorder.items():
        await store.record(said, recorder)


def _apply_others(
    backend: SqlBackend, replay: ErasureReplay, changes: Sequence[Change], connection: Connection
) -> None:
    refusals = sorted(_of(InheritedRefusal, changes), key=lambda each: each.at)
    inherited_refusals.add(backend, connection, {each.subject: each.at for each in refusals})
    for entry in _of(Suppression, changes):
        row = asdict(entry)
        row["created_at"] = row.pop("recorded_at")
        if entry.email and replay.erased_at(entry.app, ("email", entry.email)) >= entry.recorded_at:
            row["email"] = None
        connection.execute(backend.upsert(suppressions).values(row).on_conflict_do_nothing())
    for cancellation in _of(Cancellation, changes):
        row = asdict(cancellation)
        row["at"] = row.pop("recorded_at")
        connection.execute(backend.upsert(cancellations).values(row).on_conflict_do_nothing())
    for key in _of(KeyEnd, changes):
        ends = {
            api_keys.c.revoked_at: func.coalesce(api_keys.c.revoked_at, key.revoked_at),
            api_keys.c.expires_at: func.coalesce(api_keys.c.expires_at, key.expires_at),
        }
        connection.execute(api_keys.update().where(api_keys.c.id == key.id).values(ends))


def _of(kind: type[T], changes: Collection[Change]) -> list[T]:
    return [change for change in changes if isinstance(change, kind)]


def _in_batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE))
