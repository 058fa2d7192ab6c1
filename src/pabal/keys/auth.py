"""Who is calling, and what they may do."""

import asyncio
import logging
import time
from collections.abc import Sequence
from math import ceil

from pabal.domain.messages import Channel, Lane
from pabal.framework.http.problems import Problem
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.database import Database
from pabal.infra.state.interface import SharedState
from pabal.keys.rate_limiter import CallerRateLimiter
from pabal.keys.rules import Limits
from pabal.keys.store import ApiKey, KeyStore, digest_of

logger = logging.getLogger(__name__)

_FRESH_FOR = 1.0
_LONGEST_WAIT = 0.5
_OLD_NEWS = 1.5
_SECONDS_BETWEEN_READS = 0.05


class Keyring:
    """A copy of the keys, about a second old, so that intake outlives a database outage."""

    def __init__(self, database: Database, state: SharedState) -> None:
        self._database = database
        self._keys_store = KeyStore(database)
        self._throttle = CallerRateLimiter(state)
        self._keys: dict[bytes | str, ApiKey] = {}
        self._read_at = 0.0
        self._reading: asyncio.Task[None] | None = None
        self._store_is_away = False
        self._failed_at = 0.0

    async def load(self) -> None:
        began = time.monotonic()
        keys = await self._keys_store.list()
        self._keys = {
            handle: key for key in keys if key.revoked_at is None for handle in (key.digest, key.id)
        }
        self._read_at, self._store_is_away = began, False

    async def caller(self, authorization: str) -> ApiKey:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise _unauthorized("Send an API key as `Authorization: Bearer KEY`.")
        key = await self.by_secret(secret)
        if key is None:
            raise _unauthorized("This API key is unknown, revoked or expired.")
        return key

    async def by_secret(self, secret: str) -> ApiKey | None:
        """None unless the key is live. Raises `StoreUnavailable` if that cannot be told."""
        return await self._find(digest_of(secret.strip()))

    async def by_id(self, key_id: str) -> ApiKey | None:
        """As `by_secret`, for a caller who has shown the secret before."""
        return await self._find(key_id)

    async def permit(self, key: ApiKey, traffic: Sequence[tuple[Channel, Lane, int]]) -> None:
        """Raises a `Problem` unless the key may send so many messages of each kind now."""
        if (limits := key.limits) is None:
            return
        for channel, lane, _ in traffic:
            _check_kind(limits, channel, lane)
        rate, messages = limits.rate, sum(count for _, _, count in traffic)
        if rate and messages and (wait := await self._throttle.charge(key.name, rate, messages)):
            detail = f"This API key is over its rate of {rate:g} messages a second."
            raise Problem(429, "rate_limited", detail, headers={"Retry-After": str(ceil(wait))})

    async def close(self) -> None:
        if self._reading:
            self._reading.cancel()

    async def _find(self, digest_or_id: bytes | str) -> ApiKey | None:
        asked_at = time.monotonic()
        if digest_or_id not in self._keys:
            while self._read_at < asked_at:  # It may have been made a moment ago.
                await asyncio.shield(self._refresh())
                if self._store_is_away:
                    raise StoreUnavailable("the keys cannot be read")
        elif asked_at - self._read_at > _FRESH_FOR:
            if self._reading and self._reading.done() and asked_at - self._failed_at > _OLD_NEWS:
                self._store_is_away = False  # It may be back, and the key revoked since.
            reading = self._refresh()
            if not self._store_is_away:
                _, late = await asyncio.wait([reading], timeout=_LONGEST_WAIT)
                self._store_is_away |= bool(late)
        key = self._keys.get(digest_or_id)
        return key if key and (key.expires_at is None or key.is_live(time.time())) else None

    def _refresh(self) -> asyncio.Task[None]:
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._try_to_load())
        return self._reading

    async def _try_to_load(self) -> None:
        # The pause keeps a flood of wrong keys off the database.
        await asyncio.sleep(self._read_at + _SECONDS_BETWEEN_READS - time.monotonic())
        try:
            await self.load()
        except StoreUnavailable as error:
            self._store_is_away, self._failed_at = True, time.monotonic()
            logger.warning("using the last known API keys", extra={"cause": str(error)})
            await asyncio.sleep(_FRESH_FOR)


def _check_kind(limits: Limits, channel: Channel, lane: Lane) -> None:
    if limits.channels is not None and channel not in limits.channels:
        detail = f"This API key may not use the channel `{channel}`."
        raise Problem(403, "channel_not_allowed", detail, "channel")
    if limits.lanes is not None and lane not in limits.lanes:
        raise Problem(
            403, "lane_not_allowed", f"This API key may not use the lane `{lane}`.", "lane"
        )


def _unauthorized(detail: str) -> Problem:
    return Problem(401, "unauthorized", detail, headers={"WWW-Authenticate": "Bearer"})
