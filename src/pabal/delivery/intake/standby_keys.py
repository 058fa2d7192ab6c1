"""Keeps idempotency keys in the database while Redis is unavailable."""

import asyncio
import logging
import math
import time
from contextlib import suppress

from pabal.delivery.intake.store import IdempotencyKeyStore, NewIdempotencyKey, StoredKey
from pabal.infra.batching import Batcher
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.database import Database
from pabal.infra.state.interface import StateUnavailable

logger = logging.getLogger(__name__)

_LEASE = 10.0
"""Seconds. It outlasts an append to the log, which intake gives up after five."""
_LEASE_POLL = 0.05
_REFRESH_AFTER = 0.2
_STALE_AFTER = 0.5
_FAILURE_STALE_AFTER = 5.0


class StandbyKeys:
    """Keys stored in the database during a Redis outage. They stay there until they expire.

    Usually there are none. A process learns that from one query every few tenths of a second, and
    looks up each request's key only while some are live. Concurrent calls share round trips.
    """

    def __init__(self, database: Database) -> None:
        self._keys = IdempotencyKeyStore(database)
        self._lookups: Batcher[bytes, bool] = Batcher(self._look_up)
        self._leases: Batcher[NewIdempotencyKey, StoredKey] = Batcher(self._lease)
        self._releases: Batcher[tuple[bytes, bool], None] = Batcher(self._release)
        self._last_expiry = 0.0
        self._is_reachable = True
        self._refreshed_at = -math.inf
        self._refreshing: asyncio.Task[None] | None = None

    async def has(self, digest: bytes) -> bool:
        """Return whether the key is stored, or False if the database is unavailable."""
        await self._refresh_if_due()
        if self._is_reachable and time.time() < self._last_expiry:
            with suppress(StoreUnavailable):
                return await self._lookups.submit(digest)
        return False

    async def lease(self, key: NewIdempotencyKey) -> StoredKey:
        """Store a new key, and wait until it is either enqueued or leased to this call.

        Raises `StoreUnavailable`, or `StateUnavailable` if other attempts keep the lease.
        """
        if not self._is_reachable:
            raise StoreUnavailable("the database did not answer a moment ago")
        self._last_expiry = max(self._last_expiry, key.keep_until)
        give_up_at = time.monotonic() + _LEASE
        while not ((stored := await self._leases.submit(key)).enqueued or stored.leased):
            if time.monotonic() > give_up_at:
                raise StateUnavailable("another request with this Idempotency-Key is in progress")
            await asyncio.sleep(_LEASE_POLL)
        return stored

    async def release(self, digest: bytes, enqueued: bool) -> None:
        """End a lease. If the database is unavailable, the lease runs out by itself."""
        with suppress(StoreUnavailable):
            await self._releases.submit((digest, enqueued))

    async def _refresh_if_due(self) -> None:
        """Check again whether any stored key is live, if the last answer is old.

        Under steady traffic this runs in the background, and no request waits for it.
        """
        age = time.monotonic() - self._refreshed_at
        if age > _REFRESH_AFTER:
            self._refreshing = self._refreshing or asyncio.create_task(self._refresh())
            if age > (_STALE_AFTER if self._is_reachable else _FAILURE_STALE_AFTER):
                await asyncio.shield(self._refreshing)

    async def _refresh(self) -> None:
        try:
            last_expiry = await self._keys.last_expiry()
        except StoreUnavailable as error:
            if self._is_reachable:
                fields = {"cause": str(error)}
                logger.warning("idempotency keys in the database cannot be read", extra=fields)
            self._is_reachable = False
        else:
            self._last_expiry = max(self._last_expiry, last_expiry)
            self._is_reachable = True
        finally:
            self._refreshed_at, self._refreshing = time.monotonic(), None

    async def _look_up(self, digests: list[bytes]) -> list[bool]:
        live = await self._keys.live_among(digests, time.time())
        return [digest in live for digest in digests]

    async def _lease(self, keys: list[NewIdempotencyKey]) -> list[StoredKey]:
        now = time.time()
        return await self._keys.lease(keys, now, now + _LEASE)

    async def _release(self, outcomes: list[tuple[bytes, bool]]) -> None:
        await self._keys.release(dict(outcomes))
