"""Idempotency keys of the requests that were accepted while Redis was unavailable."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Boolean, Column, Connection, Double, Index, LargeBinary, Table, func, select

from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("reservation", LargeBinary, nullable=False),
    Column("enqueued", Boolean, nullable=False),
    Column("leased_until", Double, nullable=False),
    Column("keep_until", Double, nullable=False),
    Index("idempotency_keys_by_expiry", "keep_until"),
)
_c = idempotency_keys.c

# A caller is waiting, perhaps with a login code.
_READ_TIME_LIMIT = 1.0
_WRITE_TIME_LIMIT = 2.0


class NewIdempotencyKey(NamedTuple):
    digest: bytes
    reservation: bytes
    keep_until: float


class StoredKey(NamedTuple):
    reservation: bytes
    """The reservation of the first request that used this key."""
    enqueued: bool
    leased: bool
    """This call got the lease: until it ends, nobody else enqueues the request."""


class IdempotencyKeyStore:
    """The queries on the `idempotency_keys` table. They raise `StoreUnavailable`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def last_expiry(self) -> float:
        """Return the time after which no stored key is live, or 0 if there is none."""
        query = select(func.max(_c.keep_until))
        return await self._database.run(
            Workload.SETTINGS_READS,
            lambda connection: connection.scalar(query) or 0.0,
            _READ_TIME_LIMIT,
        )

    async def live_among(self, digests: Collection[bytes], now: float) -> set[bytes]:
        """Return those of the keys that are stored and have not expired."""
        query = select(_c.digest).where(_c.digest.in_(digests), _c.keep_until > now)
        return await self._database.run(
            Workload.SETTINGS_READS,
            lambda connection: set(connection.scalars(query)),
            _READ_TIME_LIMIT,
        )

    async def lease(
        self, keys: Sequence[NewIdempotencyKey], now: float, until: float
    ) -> list[StoredKey]:
        """Store the keys that are new, and lease each that is neither enqueued nor leased."""
        rows = {key.digest: key._asdict() | {"enqueued": False} for key in keys}
        digests = sorted(rows)  # Processes lock rows in one order, so they cannot deadlock.
        upsert = (
            self._database.backend.upsert(idempotency_keys)
            .on_conflict_do_update(
                index_elements=[_c.digest],
                set_={"leased_until": until},
                where=~_c.enqueued & (_c.leased_until <= now),
            )
            .returning(_c.digest)
        )
        expired = idempotency_keys.delete().where(_c.digest.in_(digests), _c.keep_until <= now)
        stored = select(_c.digest, _c.reservation, _c.enqueued).where(_c.digest.in_(digests))

        def work(connection: Connection) -> list[StoredKey]:
            connection.execute(expired)
            new = [rows[digest] | {"leased_until": until} for digest in digests]
            leased = set(connection.scalars(upsert, new))
            found = {
                digest: StoredKey(reservation, enqueued, digest in leased)
                for digest, reservation, enqueued in connection.execute(stored)
            }
            return [found[key.digest] for key in keys]

        return await self._database.run(Workload.FALLBACKS, work, _WRITE_TIME_LIMIT)

    async def release(self, enqueued: Mapping[bytes, bool]) -> None:
        """End the lease on each key, and record whether its request was enqueued in full."""
        done = [digest for digest, is_enqueued in enqueued.items() if is_enqueued]
        update = (
            idempotency_keys.update()
            .where(_c.digest.in_(list(enqueued)))
            .values(leased_until=0, enqueued=_c.enqueued | _c.digest.in_(done))
        )
        await self._database.run(
            Workload.FALLBACKS, lambda connection: connection.execute(update), _WRITE_TIME_LIMIT
        )
