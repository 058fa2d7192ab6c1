"""Authenticates API callers, and enforces the limits of their keys."""

import asyncio
import logging
import time
from collections.abc import Sequence
from math import ceil

from pabal.domain.messages import Channel, Lane
from pabal.framework.http.problems import Problem
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.state.interface import SharedState
from pabal.keys.rate_limiter import CallerRateLimiter
from pabal.keys.store import ApiKey, KeyStore, digest_of, sending_keys

logger = logging.getLogger(__name__)

_REFRESH_AFTER = 1.0
_MAX_REFRESH_WAIT = 0.5
_FAILURE_EXPIRES_AFTER = 1.5
"""Seconds after a failed refresh at which requests start waiting for the database again."""
_SECONDS_BETWEEN_READS = 0.05

_Handle = bytes | str | tuple[str]
"""A key's digest, its id, or its caller's name in a tuple."""


class RateLimited(Problem):
    """The 429 for a caller who is over its rate, and may try again after `wait` seconds."""

    def __init__(self, rate: float, wait: float) -> None:
        detail = f"This API key is over its rate of {rate:g} messages a second."
        super().__init__(429, "rate_limited", detail, headers={"Retry-After": str(ceil(wait))})
        self.wait = wait


class Keyring:
    """An in-memory cache of the API keys, which authenticates and authorises requests.

    It is refreshed on use when it is over a second old. While the database is unavailable the last
    known keys stay valid, so that messages are still accepted.
    """

    def __init__(self, store: KeyStore, state: SharedState) -> None:
        self._store = store
        self._rate_limiter = CallerRateLimiter(state)
        self._keys: dict[_Handle, ApiKey] = {}
        self._read_at = 0.0
        self._reading: asyncio.Task[None] | None = None
        self._is_store_unavailable = False
        self._failed_at = 0.0

    async def load(self) -> None:
        """Replace the cache with the keys in the database. Raises `StoreUnavailable`."""
        began = time.monotonic()
        keys = await self._store.list()
        self._keys = {
            handle: key
            for key in keys
            if key.revoked_at is None
            for handle in (key.secret_digest, key.id)
        }
        self._keys |= {(name,): key for name, key in sending_keys(keys, time.time()).items()}
        self._read_at, self._is_store_unavailable = began, False

    async def caller(self, authorization: str) -> ApiKey:
        """Return the key that an `Authorization` header carries, or raise a 401 `Problem`."""
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise _unauthorized("Send an API key as `Authorization: Bearer KEY`.")
        key = await self.by_secret(secret)
        if key is None:
            raise _unauthorized("This API key is unknown, revoked or expired.")
        return key

    async def by_secret(self, secret: str) -> ApiKey | None:
        """Return the key with this secret, or None if it is unknown, revoked or expired.

        Raises `StoreUnavailable` if the key is not cached and the database cannot be read.
        """
        return await self._find(digest_of(secret.strip()))

    async def by_id(self, key_id: str) -> ApiKey | None:
        """Return the live key with this id, or None. Raises `StoreUnavailable` as `by_secret` does.

        An id proves nothing, so use this only for a caller who has shown the secret before.
        """
        return await self._find(key_id)

    async def by_caller(self, name: str) -> ApiKey | None:
        """Return the key that stands for a caller who has proved its name some other way.

        See `sending_keys`. Raises `StoreUnavailable` as `by_secret` does.
        """
        return await self._find((name,))

    async def permit(self, key: ApiKey, traffic: Sequence[tuple[Channel, Lane, int]]) -> None:
        """Check that the key may send this traffic now, and charge it to the key's rate limit.

        Each item is a channel, a lane and a number of messages. Raises a 403 `Problem` for a
        channel or lane that the key may not use, and a 429 if it is over its rate.
        """
        for channel, lane, _ in traffic:
            require_traffic(key, channel, lane)
        await self.charge(key, sum(count for _, _, count in traffic))

    async def charge(self, key: ApiKey, messages: int) -> None:
        """Charge messages to the key's rate limit, or raise `RateLimited`."""
        rate = key.limits.rate if key.limits else None
        if (
            rate
            and messages
            and (wait := await self._rate_limiter.charge(key.name, rate, messages))
        ):
            raise RateLimited(rate, wait)

    async def close(self) -> None:
        if self._reading:
            self._reading.cancel()

    async def _find(self, handle: _Handle) -> ApiKey | None:
        """Look a key up in the cache, refreshing first if the key is missing or the cache is old.

        For a cached key it waits only briefly for the refresh, and not at all during an outage.
        """
        asked_at = time.monotonic()
        if handle not in self._keys:
            while self._read_at < asked_at:  # The key may have been created a moment ago.
                await asyncio.shield(self._refresh())
                if self._is_store_unavailable:
                    raise StoreUnavailable("the keys cannot be read")
        elif asked_at - self._read_at > _REFRESH_AFTER:
            if (
                self._reading
                and self._reading.done()
                and asked_at - self._failed_at > _FAILURE_EXPIRES_AFTER
            ):
                # The database may be back, and the key may have been revoked since.
                self._is_store_unavailable = False
            reading = self._refresh()
            if not self._is_store_unavailable:
                _, late = await asyncio.wait([reading], timeout=_MAX_REFRESH_WAIT)
                self._is_store_unavailable |= bool(late)
        key = self._keys.get(handle)
        return key if key and (key.expires_at is None or key.is_live(time.time())) else None

    def _refresh(self) -> asyncio.Task[None]:
        """Return the task that is reloading the keys, starting one if none is running."""
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._try_to_load())
        return self._reading

    async def _try_to_load(self) -> None:
        # The pause keeps a flood of wrong keys off the database.
        await asyncio.sleep(self._read_at + _SECONDS_BETWEEN_READS - time.monotonic())
        try:
            await self.load()
        except StoreUnavailable as error:
            self._is_store_unavailable, self._failed_at = True, time.monotonic()
            logger.warning("using the last known API keys", extra={"cause": str(error)})
            await asyncio.sleep(_REFRESH_AFTER)


def require_app(key: ApiKey, app: str) -> None:
    """Raise a 403 `Problem` unless the key may use this app."""
    if not key.may_use(app):
        allowed = ", ".join(f"`{name}`" for name in sorted(key.apps or ()))
        detail = f"This API key may not use the app `{app}`, only {allowed}."
        raise Problem(403, "app_not_allowed", detail, "app")


def require_traffic(key: ApiKey, channel: Channel, lane: Lane) -> None:
    """Raise a 403 `Problem` unless the key may use this channel and lane."""
    if (limits := key.limits) is None:
        return
    if limits.channels is not None and channel not in limits.channels:
        detail = f"This API key may not use the channel `{channel}`."
        raise Problem(403, "channel_not_allowed", detail, "channel")
    if limits.lanes is not None and lane not in limits.lanes:
        raise Problem(
            403, "lane_not_allowed", f"This API key may not use the lane `{lane}`.", "lane"
        )


def _unauthorized(detail: str) -> Problem:
    return Problem(401, "unauthorized", detail, headers={"WWW-Authenticate": "Bearer"})
