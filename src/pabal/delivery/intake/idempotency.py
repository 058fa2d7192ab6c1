"""Gives a repeated request the same ids and one send, also while Redis is unavailable.

A key maps to a reservation, from which a request's ids follow. It is looked for in three places:

1. This process's memory, which has its most recent keys.
2. The database, which has the keys first used while Redis was unavailable.
3. Redis, which has all the others.

A repeat found in Redis is enqueued again, since the first attempt may have stopped half-way, and
dedup markers keep it from being sent twice. Without Redis there are no markers. So memory and the
database also record whether the request was enqueued in full, and such a repeat enqueues nothing.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct, msgpack

from pabal.delivery.intake.standby_keys import StandbyKeys
from pabal.delivery.intake.store import NewIdempotencyKey
from pabal.domain.messages import InvalidField
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.database import Database
from pabal.infra.state.idempotency_keys import key_digest
from pabal.infra.state.interface import SharedState, StateUnavailable

logger = logging.getLogger(__name__)

_REMEMBERED_KEYS = 20_000
_REDIS_TIME_LIMIT = 1.0
_REDIS_TIME_LIMIT_IN_OUTAGE = 0.1
_FULL_ATTEMPT_EVERY = 5.0


class Reservation(Struct, frozen=True, array_like=True, gc=False):
    """All that a repeat needs to make the very same records. This is a stored format."""

    fingerprint: bytes
    accepted_ms: int
    first_serial: int
    default_ttls: tuple[int, ...]
    """By lane. With a longer default TTL, a repeat could outlive the first's dedup markers."""


class KeyedRequest(Struct, frozen=True):
    """A request with an idempotency key, and the function that enqueues it."""

    caller: str
    key: str
    lifetime: int
    """Seconds to remember the key."""
    is_realtime: bool
    """Only such a request is accepted without Redis."""
    reservation: Reservation
    """The one to use if the key is new."""
    enqueue: Callable[[Reservation], Awaitable[object]]


class _Remembered(Struct, gc=False):
    reservation: Reservation
    keep_until: float
    is_enqueued: bool = False


class IdempotencyKeys:
    """Enqueues a request once for each idempotency key, and gives a repeat the same ids.

    The keys are kept in memory, the database or Redis.
    """

    def __init__(self, state: SharedState, database: Database) -> None:
        self._state = state
        self._standby = StandbyKeys(database)
        self._remembered: OrderedDict[bytes, _Remembered] = OrderedDict()
        self._in_progress: dict[bytes, asyncio.Event] = {}
        self._next_full_attempt: float | None = None
        """Set while Redis is unavailable."""

    async def enqueue_once(self, request: KeyedRequest) -> Reservation:
        """Enqueue the request unless that is known to be done, and return its reservation.

        Raises `InvalidField` if the key was used for a different request.
        """
        digest = key_digest(request.caller, request.key)
        while earlier := self._in_progress.get(digest):
            await earlier.wait()
        self._in_progress[digest] = asyncio.Event()
        try:
            return await self._enqueue_once(digest, request)
        finally:
            self._in_progress.pop(digest).set()

    async def is_in_use(self, caller: str, key: str) -> bool:
        """Return whether an earlier request had this key, as far as can be told in an outage."""
        digest = key_digest(caller, key)
        ours = self._remembered.get(digest)
        if (ours and ours.keep_until > time.time()) or await self._standby.has(digest):
            return True
        with suppress(StateUnavailable, TimeoutError):
            async with asyncio.timeout(self._time_limit()):
                return await self._state.is_reserved(caller, key)
        return False

    async def _enqueue_once(self, digest: bytes, request: KeyedRequest) -> Reservation:
        ours = self._remembered.get(digest)
        if ours is None or ours.keep_until <= time.time():
            ours = _Remembered(request.reservation, time.time() + request.lifetime)
        _check_same_request(ours.reservation, request)
        if ours.is_enqueued:
            return ours.reservation
        is_in_database = await self._standby.has(digest)
        if not is_in_database and (first := await self._reserve_in_redis(ours, request)):
            return await self._enqueue(digest, ours, first, request)
        try:
            new = NewIdempotencyKey(digest, msgpack.encode(ours.reservation), ours.keep_until)
            stored = await self._standby.lease(new)
        except StoreUnavailable:
            if is_in_database:
                raise
            # With both unavailable, a login code that may repeat is better than none.
            return await self._enqueue(digest, ours, ours.reservation, request)
        first = msgpack.decode(stored.reservation, type=Reservation)
        if stored.enqueued:
            _check_same_request(first, request)
            return first
        is_enqueued = False
        try:
            await self._enqueue(digest, ours, first, request)
            is_enqueued = True
        finally:
            await self._standby.release(digest, is_enqueued)
        return first

    async def _enqueue(
        self, digest: bytes, ours: _Remembered, first: Reservation, request: KeyedRequest
    ) -> Reservation:
        _check_same_request(first, request)
        if first == ours.reservation:  # Only then is it known when the key expires.
            self._remembered[digest] = ours
            if len(self._remembered) > _REMEMBERED_KEYS:
                self._remembered.popitem(last=False)
        await request.enqueue(first)
        ours.is_enqueued = True
        return first

    async def _reserve_in_redis(
        self, ours: _Remembered, request: KeyedRequest
    ) -> Reservation | None:
        """Return the key's first reservation, or None if a realtime request cannot reach Redis."""
        value = msgpack.encode(ours.reservation)
        try:
            async with asyncio.timeout(self._time_limit() if request.is_realtime else None):
                stored = await self._state.reserve(
                    request.caller, request.key, value, request.lifetime
                )
        except (StateUnavailable, TimeoutError) as error:
            if not request.is_realtime:
                raise
            if self._next_full_attempt is None:
                self._next_full_attempt = time.monotonic() + _FULL_ATTEMPT_EVERY
                fields = {"cause": str(error) or "Redis did not answer in time"}
                logger.warning("keeping realtime idempotency keys in the database", extra=fields)
            return None
        self._next_full_attempt = None
        return msgpack.decode(stored, type=Reservation)

    def _time_limit(self) -> float:
        """Return the seconds to wait for Redis.

        In an outage every request still asks, but only one every few seconds waits the full time.
        """
        if self._next_full_attempt is not None:
            if (now := time.monotonic()) < self._next_full_attempt:
                return _REDIS_TIME_LIMIT_IN_OUTAGE
            self._next_full_attempt = now + _FULL_ATTEMPT_EVERY
        return _REDIS_TIME_LIMIT


def _check_same_request(first: Reservation, request: KeyedRequest) -> None:
    if first.fingerprint != request.reservation.fingerprint:
        reason = "was already used for a different request"
        raise InvalidField("Idempotency-Key", reason, "idempotency_key_reused")
