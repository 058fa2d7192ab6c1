"""Keeps this process within a provider's rate limit, which all processes share."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from math import ceil, floor, inf

from pabal.delivery.routing.fair_queue import FairQueue
from pabal.domain.tenants import ShareOf, equal_shares
from pabal.infra.rate_limits import RateLimit
from pabal.infra.state.fail_fast import FailFast
from pabal.infra.state.interface import SharedState, StateUnavailable, Tokens
from pabal.infra.state.rates import TokenBuckets
from pabal.infra.tasks import cancel_and_wait

_PAUSE_WHEN_SHORT = 0.02
_PAUSE_WHEN_UNAVAILABLE = 0.25
_SECONDS_OF_QUEUE = 0.25
_SECONDS_OF_BLOCK = 0.02


class Quota:
    """Hands out one rate-limit token for each message, from blocks that it fetches in advance.

    When tokens are short, the callers that wait take turns.
    While the state is unavailable, `realtime` keeps to the rate by itself and the other lanes wait.
    """

    def __init__(
        self, name: str, rate_limit: RateLimit, state: SharedState, share_of: ShareOf = equal_shares
    ) -> None:
        self.longest_queue = ceil(rate_limit.rate * _SECONDS_OF_QUEUE)
        """How many of one lane should wait here. More could not be routed elsewhere."""
        self._name = name
        self._rate_limit = rate_limit
        self._state = state
        block = floor(rate_limit.rate * _SECONDS_OF_BLOCK)
        self._realtime = _TokenStock(block, self._draw_realtime, share_of)
        self._others = _TokenStock(block, self._draw_others, share_of)
        self._fail_fast = FailFast()
        self._local_buckets = TokenBuckets()

    def take_at_once(self, urgent: bool) -> bool:
        """Takes a token if this process has one in stock and nobody is waiting for it."""
        return (self._realtime if urgent else self._others).take_at_once()

    def take(self, urgent: bool, deadline: float = inf, tenant: str = "") -> asyncio.Future[None]:
        """Return a future that ends once a token is granted, or without one after `deadline`."""
        return (self._realtime if urgent else self._others).take(deadline, tenant)

    async def close(self) -> None:
        await self._realtime.close()
        await self._others.close()
        await self._fail_fast.close()

    async def _draw_realtime(self, count: int) -> int:
        rate_limit, wanted = self._rate_limit, Tokens(count, 0)
        granted = await self._fail_fast.call(
            lambda: self._state.take(self._name, rate_limit, wanted)
        )
        if granted is None:
            granted = self._local_buckets.take(rate_limit, wanted, time.monotonic())
        return granted.realtime

    async def _draw_others(self, count: int) -> int:
        try:
            return (await self._state.take(self._name, self._rate_limit, Tokens(0, count))).others
        except StateUnavailable:
            await asyncio.sleep(_PAUSE_WHEN_UNAVAILABLE)
            return 0


class _TokenStock:
    """A local stock of rate-limit tokens, with a fair queue for callers when it is empty.

    It holds up to `block` tokens, and is refilled in the background once half are used.
    """

    def __init__(
        self, block: int, draw: Callable[[int], Awaitable[int]], share_of: ShareOf
    ) -> None:
        self._block = block
        self._draw = draw
        self._tokens = 0
        self._queue: FairQueue[tuple[float, asyncio.Future[None]]] = FairQueue(share_of)
        self._refilling: asyncio.Task[None] | None = None

    def take_at_once(self) -> bool:
        if not self._tokens:  # There are none for as long as anyone waits.
            return False
        self._tokens -= 1
        if self._tokens * 2 < self._block:
            self._start_refill()
        return True

    def take(self, deadline: float, tenant: str) -> asyncio.Future[None]:
        token = asyncio.get_running_loop().create_future()
        if self.take_at_once():
            token.set_result(None)
        else:
            self._queue.append(tenant, (deadline, token))
            self._start_refill()
        return token

    async def close(self) -> None:
        if self._refilling:
            await cancel_and_wait([self._refilling])

    def _start_refill(self) -> None:
        if self._refilling is None:
            self._refilling = asyncio.create_task(self._refill())

    async def _refill(self) -> None:
        try:
            while True:
                self._hand_out()
                wanted = len(self._queue) + self._block - self._tokens
                granted = await self._draw(wanted)
                # Those who left the queue meanwhile must not build up a burst.
                self._tokens += granted
                self._hand_out()
                self._tokens = min(self._tokens, max(self._block, 1))
                if granted < wanted:
                    await asyncio.sleep(_PAUSE_WHEN_SHORT)
                if not self._queue:
                    return
        finally:
            self._refilling = None

    def _hand_out(self) -> None:
        """Serve the queue in turns. Waiters that expired or were cancelled cost no token."""
        now, queue = time.time(), self._queue
        while queue:
            deadline, token = queue.peek()
            if is_wanted := deadline > now and not token.done():
                if not self._tokens:
                    return
                self._tokens -= 1
            queue.pop(served=is_wanted)
            if not token.done():
                token.set_result(None)
