"""One process's draw on a provider's rate, which all processes share."""

import asyncio
import time
from collections import deque
from math import ceil, inf

from pabal.domain.pacing import Allowance
from pabal.state.interface import State, StateUnavailable, Tokens
from pabal.state.rates import Buckets
from pabal.tasks import cancel_and_wait

_PAUSE_WHEN_SHORT = 0.02
_SECONDS_OF_QUEUE = 0.25
_SECONDS_ALONE = 5.0

_Queue = deque[tuple[float, asyncio.Future[None]]]


class Quota:
    """When the state is away, `realtime` keeps to the rate by itself and the other lanes wait."""

    def __init__(self, name: str, allowance: Allowance, state: State) -> None:
        self.longest_queue = ceil(allowance.rate * _SECONDS_OF_QUEUE)
        """How many of one lane should wait here. More could not be routed elsewhere."""
        self._name = name
        self._allowance = allowance
        self._state = state
        self._queues: tuple[_Queue, ...] = deque(), deque()
        self._drawing: asyncio.Task[None] | None = None
        self._own_buckets = Buckets()
        self._alone_until = 0.0

    def take(self, urgent: bool, deadline: float = inf) -> asyncio.Future[None]:
        """Ends with a token, or with none after `deadline`, when nothing may be sent anyway."""
        token = asyncio.get_running_loop().create_future()
        self._queues[not urgent].append((deadline, token))
        if self._drawing is None:
            self._drawing = asyncio.create_task(self._draw_while_wanted())
        return token

    async def close(self) -> None:
        if self._drawing:
            await cancel_and_wait([self._drawing])

    async def _draw_while_wanted(self) -> None:
        try:
            while any(self._queues):
                for queue in self._queues:
                    _hand_out(queue, 0)
                wanted = Tokens(*map(len, self._queues))
                granted = await self._draw(wanted)
                for queue, count in zip(self._queues, granted, strict=True):
                    _hand_out(queue, count)
                if granted != wanted:
                    await asyncio.sleep(_PAUSE_WHEN_SHORT)
        finally:
            self._drawing = None

    async def _draw(self, wanted: Tokens) -> Tokens:
        if time.monotonic() >= self._alone_until:
            try:
                return await self._state.take(self._name, self._allowance, wanted)
            except StateUnavailable:
                self._alone_until = time.monotonic() + _SECONDS_ALONE
        urgent = Tokens(wanted.realtime, 0)
        return self._own_buckets.take(self._allowance, urgent, time.monotonic())


def _hand_out(queue: _Queue, tokens: int) -> None:
    """A backlog as old as its TTL would otherwise spend the whole rate on what has just expired."""
    now = time.time()
    while queue:
        deadline, token = queue[0]
        if deadline > now and not token.done():
            if not tokens:
                return
            tokens -= 1
        queue.popleft()
        if not token.done():
            token.set_result(None)
