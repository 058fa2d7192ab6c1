"""The shared state of a single process: a SQLite file, with rate limits in memory."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar

import msgspec

from pabal.infra.rate_limits import Charge, RateLimit
from pabal.infra.state.dedup_markers import ids_by_bucket, outcomes, stored_by_bucket
from pabal.infra.state.idempotency_keys import key_digest
from pabal.infra.state.interface import DedupMarker, MarkerKey, StateUnavailable, Tokens
from pabal.infra.state.rates import RateAccounts, TokenBuckets
from pabal.log.sqlite import DiskUnavailable, Format, SqliteFile

T = TypeVar("T")

_FORMAT = Format(
    name="Pabal's state",
    tag=b"PbSt",
    version=1,
    schema="""
        CREATE TABLE buckets (
            id INTEGER PRIMARY KEY,
            name TEXT NOT NULL UNIQUE,
            keep_until INTEGER NOT NULL
        );
        CREATE INDEX buckets_by_expiry ON buckets (keep_until);

        CREATE TABLE marks (
            bucket INTEGER NOT NULL,
            mark INTEGER NOT NULL,
            PRIMARY KEY (bucket, mark)
        ) WITHOUT ROWID;

        CREATE TRIGGER delete_marks AFTER DELETE ON buckets BEGIN
            DELETE FROM marks WHERE bucket = old.id;
        END;

        CREATE TABLE reservations (
            digest BLOB PRIMARY KEY,
            value BLOB NOT NULL,
            keep_until REAL NOT NULL
        ) WITHOUT ROWID;
        CREATE INDEX reservations_by_expiry ON reservations (keep_until)
    """,
)

_BUCKETS_PER_SWEEP = 50
_RESERVATIONS_PER_SWEEP = 2000
_RESERVATIONS_PER_STATEMENT = 300

_Reservation = tuple[bytes, bytes, int]  # digest, value, lifetime


class EmbeddedState:
    """A `SharedState` whose writes are on disk when they return.

    Opens or creates the file at once, or raises `pabal.log.sqlite.UnusableFile`.
    """

    def __init__(self, path: Path) -> None:
        self._database = SqliteFile(path, _FORMAT, sweep=_delete_expired)
        self._rates: defaultdict[str, TokenBuckets] = defaultdict(TokenBuckets)
        self._accounts = RateAccounts()
        self._budgets = RateAccounts()

    async def read_markers(self, keys: Sequence[MarkerKey]) -> list[int]:
        found = await _available(self._database.read(_find_markers, ids_by_bucket(keys)))
        return outcomes(keys, found)

    async def write_markers(self, markers: Sequence[DedupMarker]) -> None:
        await _available(self._database.write(_add_markers, tuple(markers)))

    async def reserve(self, caller: str, key: str, value: bytes, lifetime: int) -> bytes:
        reservation = key_digest(caller, key), value, lifetime
        return await _available(self._database.write(_reserve, reservation))

    async def is_reserved(self, caller: str, key: str) -> bool:
        return await _available(self._database.read(_is_reserved, key_digest(caller, key)))

    async def take(self, name: str, limit: RateLimit, wanted: Tokens) -> Tokens:
        return self._rates[name].take(limit, wanted, time.monotonic())

    async def charge(self, account: str, charge: Charge) -> float:
        return self._accounts.charge(account, charge, time.monotonic())

    async def book(self, budget: str, charge: Charge) -> float:
        return self._budgets.book(budget, charge, time.monotonic())

    async def ping(self) -> None:
        await self.read_markers([])

    async def close(self) -> None:
        await self._database.close()


def live_markers(connection: Connection, now: float) -> Iterator[DedupMarker]:
    """Read the dedup markers that have not expired from a state file."""
    query = """SELECT name, mark / 10, mark % 10, keep_until
        FROM buckets CROSS JOIN marks ON bucket = id WHERE keep_until > ?"""
    return connection.execute(query, (now,))


def live_reservations(connection: Connection, now: float) -> Iterator[tuple[bytes, bytes, float]]:
    """Read each unexpired idempotency key's digest, value and expiry from a state file."""
    query = "SELECT digest, value, keep_until FROM reservations WHERE keep_until > ?"
    return connection.execute(query, (now,))


async def _available(answer: Awaitable[T]) -> T:
    try:
        return await answer
    except DiskUnavailable as error:
        raise StateUnavailable(str(error)) from None


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _find_markers(connection: Connection, ids: dict[str, list[int]]) -> list[tuple[str, int]]:
    (found,) = connection.execute(
        """SELECT json_group_array(json_array(name, mark))
        FROM json_each(?) AS asked
        CROSS JOIN buckets ON name = asked.key
        CROSS JOIN json_each(asked.value) AS delivery
        CROSS JOIN marks ON bucket = buckets.id
            AND mark BETWEEN delivery.value * 10 AND delivery.value * 10 + 9""",
        (_json(ids),),
    ).fetchone()
    return msgspec.json.decode(found, type=list[tuple[str, int]])


def _add_markers(connection: Connection, batches: list[tuple[DedupMarker, ...]]) -> None:
    buckets = (_json(stored_by_bucket(chain.from_iterable(batches))),)
    connection.execute(
        """INSERT INTO buckets (name, keep_until)
        SELECT key, json_extract(value, '$[0]') FROM json_each(?) WHERE true
        ON CONFLICT (name) DO UPDATE SET keep_until = excluded.keep_until
        WHERE keep_until < excluded.keep_until""",
        buckets,
    )
    connection.execute(
        """INSERT OR IGNORE INTO marks
        SELECT buckets.id, mark.value FROM json_each(?) AS written
        CROSS JOIN buckets ON name = written.key
        CROSS JOIN json_each(written.value, '$[1]') AS mark""",
        buckets,
    )


def _reserve(connection: Connection, reservations: list[_Reservation]) -> list[bytes]:
    values: list[bytes] = []
    for start in range(0, len(reservations), _RESERVATIONS_PER_STATEMENT):
        values += _reserve_some(
            connection, reservations[start : start + _RESERVATIONS_PER_STATEMENT]
        )
    return values


def _reserve_some(connection: Connection, reservations: list[_Reservation]) -> list[bytes]:
    now = time.time()
    digests = [digest for digest, _, _ in reservations]
    held: dict[bytes, bytes] = dict(
        connection.execute(
            "SELECT digest, value FROM reservations"
            f" WHERE keep_until > ? AND digest IN ({_listed('?', len(digests))})",
            (now, *digests),
        )
    )
    fresh = []
    for digest, value, lifetime in reservations:
        if digest not in held:
            held[digest] = value
            fresh.append((digest, value, now + lifetime))
    if fresh:
        connection.execute(
            f"INSERT OR REPLACE INTO reservations VALUES {_listed('(?, ?, ?)', len(fresh))}",
            list(chain.from_iterable(fresh)),
        )
    return [held[digest] for digest in digests]


def _is_reserved(connection: Connection, digest: bytes) -> bool:
    query = "SELECT 1 FROM reservations WHERE digest = ? AND keep_until > ?"
    return connection.execute(query, (digest, time.time())).fetchone() is not None


def _listed(placeholder: str, count: int) -> str:
    return ", ".join([placeholder] * count)


def _delete_expired(connection: Connection) -> bool:
    now = time.time()
    buckets = connection.execute(
        "DELETE FROM buckets WHERE id IN (SELECT id FROM buckets WHERE keep_until < ? LIMIT ?)",
        (now, _BUCKETS_PER_SWEEP),
    )
    reservations = connection.execute(
        "DELETE FROM reservations WHERE digest IN"
        " (SELECT digest FROM reservations WHERE keep_until < ? LIMIT ?)",
        (now, _RESERVATIONS_PER_SWEEP),
    )
    return (
        buckets.rowcount == _BUCKETS_PER_SWEEP or reservations.rowcount == _RESERVATIONS_PER_SWEEP
    )
