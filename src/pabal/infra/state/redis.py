"""The shared state on Redis or Valkey."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.json import encode

from pabal.infra.rate_limits import RAMP_SECONDS, Charge, RateLimit
from pabal.infra.state import scripts
from pabal.infra.state.connection import ScriptRunner
from pabal.infra.state.dedup_markers import ids_by_bucket, outcomes, stored_by_bucket
from pabal.infra.state.idempotency_keys import key_digest
from pabal.infra.state.interface import DedupMarker, MarkerKey, Tokens


class _Reservation(NamedTuple):
    shard: str
    argument: bytes
    answer: asyncio.Future[bytes]


class RedisState:
    """A `SharedState` on Redis 7 or later, or Valkey. `url` names the server or any cluster node.

    Markers are under `PREFIX:m:`, idempotency keys under `PREFIX:k:`, providers' rates under
    `PREFIX:r:`, their call budgets under `PREFIX:b:` and callers' accounts under `PREFIX:a:`.
    """

    def __init__(self, url: str, prefix: str) -> None:
        self._redis = ScriptRunner(url)
        self._prefix = prefix
        self._waiting: list[_Reservation] = []
        self._reserving: asyncio.Task[None] | None = None

    async def read_markers(self, keys: Sequence[MarkerKey]) -> list[int]:
        ids = ids_by_bucket(keys)
        answers = await self._run_on_buckets(scripts.READ_MARKERS, ids, ids.values())
        found = [
            (bucket, int(marker))
            for bucket, markers in zip(ids, answers, strict=True)
            for marker in markers.split()
        ]
        return outcomes(keys, found)

    async def write_markers(self, markers: Sequence[DedupMarker]) -> None:
        stored = stored_by_bucket(markers)
        await self._run_on_buckets(scripts.WRITE_MARKERS, stored, stored.values())

    async def reserve(self, caller: str, key: str, value: bytes, lifetime: int) -> bytes:
        """Reserve a key as `SharedState.reserve` says. Concurrent calls share a round trip."""
        return await self.reserve_digest(key_digest(caller, key), value, lifetime)

    async def reserve_digest(self, digest: bytes, value: bytes, lifetime: int) -> bytes:
        """Like `reserve`, for a key of which only the `key_digest` is known."""
        shard, field = self._shard_and_field(digest)
        answer: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        argument = lifetime.to_bytes(4) + field + value
        self._waiting.append(_Reservation(shard, argument, answer))
        if not self._reserving:
            self._reserving = asyncio.create_task(self._reserve_waiting())
        return await answer

    async def is_reserved(self, caller: str, key: str) -> bool:
        shard, field = self._shard_and_field(key_digest(caller, key))
        [answer] = await self._redis.run(scripts.IS_RESERVED, [shard], [field])
        return bool(answer)

    async def take(self, name: str, limit: RateLimit, wanted: Tokens) -> Tokens:
        limits = limit.rate, limit.others_rate, limit.burst, limit.reserve
        ramp = limit.ramp_floor, limit.ramp_slope, RAMP_SECONDS
        keys, arguments = [f"{self._prefix}:r:{name}"], [encode((*limits, *ramp, *wanted))]
        [granted] = await self._redis.run(scripts.TAKE, keys, arguments)
        return Tokens(*map(int, granted.split()))

    async def charge(self, account: str, charge: Charge) -> float:
        debt = await self._book(f"{self._prefix}:a:{account}", charge)
        return max(debt - charge.credit, 0)

    async def book(self, budget: str, charge: Charge) -> float:
        return await self._book(f"{self._prefix}:b:{budget}", charge)

    async def ping(self) -> None:
        # Unlike PING, this fails on a replica, or on a server that will not run our scripts.
        await self.read_markers([("ping", 1)])

    async def close(self) -> None:
        if self._reserving:
            await self._reserving
        await self._redis.close()

    def _shard_and_field(self, digest: bytes) -> tuple[str, bytes]:
        return f"{self._prefix}:k:{digest[:2].hex()}", digest[2:]

    async def _book(self, key: str, charge: Charge) -> float:
        [debt] = await self._redis.run(scripts.BOOK, [key], [encode(charge)])
        return float(debt)

    async def _run_on_buckets(
        self, script: scripts.Script, buckets: Iterable[str], arguments: Iterable[object]
    ) -> list[bytes]:
        keys = [f"{self._prefix}:m:{{{bucket}}}" for bucket in buckets]
        return await self._redis.run(script, keys, list(map(encode, arguments)))

    async def _reserve_waiting(self) -> None:
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, []
                await self._reserve_together(batch)
        finally:
            self._reserving = None

    async def _reserve_together(self, batch: list[_Reservation]) -> None:
        shards, arguments, answers = zip(*batch, strict=True)
        try:
            values = await self._redis.run(scripts.RESERVE, shards, arguments)
        except Exception as error:
            for answer in answers:
                if not answer.cancelled():
                    answer.set_exception(error)
        else:
            for answer, value in zip(answers, values, strict=True):
                if not answer.cancelled():
                    answer.set_result(value)
