"""Limits the memory that one process spends on requests.

A request needs memory three times: for its body as it arrives, for that body once parsed, and for
the messages that it expands to. Each step has a `MemoryBudget`, and a request waits its turn at
each. It reserves them in that order, so waiting cannot deadlock. Callers without an API key have
budgets of their own, and small requests reserve nothing and never wait.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from pabal.framework.http.problems import Problem

MIB = 1024 * 1024
SMALL_BYTES = 64 * 1024
LONGEST_WAIT = 60.0

_SCOPE_KEY = "pabal.memory"


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


Expanded = TypeVar("Expanded", bound=_Sized)


@dataclass(frozen=True, eq=False)
class _QueuedReservation:
    caller: str | None
    amount: int
    is_granted: asyncio.Future[bool]


class MemoryBudget:
    """A number of bytes that requests reserve and give back.

    The caller who holds the least goes first, then the smallest amount, then the oldest request.
    An amount over the whole capacity is granted once nothing else is reserved.
    """

    def __init__(self, capacity: int, max_waiters: int) -> None:
        self._capacity = capacity
        self._max_waiters = max_waiters
        self._reserved = 0
        self._held: Counter[str | None] = Counter()
        self._waiters: list[_QueuedReservation] = []

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiters)

    def try_reserve(self, caller: str | None, amount: int) -> bool:
        """Reserve the amount if it is free now, and return whether it was."""
        if self._waiters or not self._fits(amount):
            return False
        self._add(caller, amount)
        return True

    async def reserve(self, caller: str | None, amount: int) -> None:
        """Wait for the amount. Raises a 503 `Problem` if the wait or the queue gets too long."""
        if self.try_reserve(caller, amount):
            return
        waiter = _QueuedReservation(caller, amount, asyncio.get_running_loop().create_future())
        self._waiters.append(waiter)
        self._grant()
        if len(self._waiters) > self._max_waiters:
            self._resolve(max(reversed(self._waiters), key=self._rank), is_granted=False)
        try:
            await asyncio.wait([waiter.is_granted], timeout=LONGEST_WAIT)
        except asyncio.CancelledError:
            if self._withdraw(waiter):
                self.release(caller, amount)
            raise
        if not self._withdraw(waiter):
            raise Problem.try_again("busy", "Too many large requests are waiting for memory.")

    def release(self, caller: str | None, amount: int) -> None:
        self._add(caller, -amount)
        self._grant()

    def _withdraw(self, waiter: _QueuedReservation) -> bool:
        """Leave the queue, and return whether the amount had been granted."""
        if not waiter.is_granted.done():
            self._resolve(waiter, is_granted=False)
            self._grant()
        return waiter.is_granted.result()

    def _grant(self) -> None:
        while self._waiters and self._fits((first := min(self._waiters, key=self._rank)).amount):
            self._add(first.caller, first.amount)
            self._resolve(first, is_granted=True)

    def _resolve(self, waiter: _QueuedReservation, *, is_granted: bool) -> None:
        self._waiters.remove(waiter)
        waiter.is_granted.set_result(is_granted)

    def _rank(self, waiter: _QueuedReservation) -> tuple[int, int]:
        return self._held[waiter.caller], waiter.amount

    def _fits(self, amount: int) -> bool:
        return not self._reserved or self._reserved + amount <= self._capacity

    def _add(self, caller: str | None, amount: int) -> None:
        self._reserved += amount
        self._held[caller] += amount


@dataclass(frozen=True)
class BodyBudgets:
    """The budgets for request bodies: while they arrive, and once they are parsed."""

    arriving: MemoryBudget
    parsed: MemoryBudget


class ProcessBudgets:
    """All the memory budgets of a process. Callers without an API key have their own."""

    def __init__(self) -> None:
        # A request that waits has up to 320 KiB in the server's buffers, so queues are bounded too.
        self.keyed = BodyBudgets(MemoryBudget(36 * MIB, 256), MemoryBudget(64 * MIB, 256))
        self.keyless = BodyBudgets(MemoryBudget(12 * MIB, 32), MemoryBudget(16 * MIB, 32))
        self.content = MemoryBudget(36 * MIB, 256)


class RequestMemory:
    """What one request has reserved. `ReserveMemory` releases it when the request ends."""

    __slots__ = ("_amounts", "_budgets", "caller")

    def __init__(self, budgets: ProcessBudgets) -> None:
        self.caller: str | None = None
        """The name of the request's API key, once it has been authenticated."""
        self._budgets = budgets
        self._amounts: dict[MemoryBudget, int] = {}

    @staticmethod
    def of(request: Request) -> "RequestMemory":
        memory: RequestMemory = request.scope[_SCOPE_KEY]
        return memory

    @property
    def holds_any(self) -> bool:
        return bool(self._amounts)

    @property
    def body_budgets(self) -> BodyBudgets:
        return self._budgets.keyless if self.caller is None else self._budgets.keyed

    async def reserve(self, budget: MemoryBudget, amount: int) -> None:
        """Wait for `amount` bytes of a budget. Call it at most once for each budget."""
        await budget.reserve(self.caller, amount)
        self._amounts[budget] = amount

    def release(self, budget: MemoryBudget) -> None:
        if amount := self._amounts.pop(budget, 0):
            budget.release(self.caller, amount)

    def release_all(self) -> None:
        for budget in list(self._amounts):
            self.release(budget)

    async def expand(self, build: Callable[[], Sequence[Expanded]]) -> Sequence[Expanded]:
        """Build the request's messages, and reserve memory for their content.

        A short request can expand to many megabytes, and only building it shows that. If the
        request must wait for memory, the messages are dropped meanwhile and `build` is called
        again.
        """

        async def build_now() -> Sequence[Expanded]:
            return build()

        return await self.expand_async(build_now)

    async def expand_async(
        self, build: Callable[[], Awaitable[Sequence[Expanded]]]
    ) -> Sequence[Expanded]:
        """Like `expand`, for a `build` that looks things up or pauses."""
        built, budget = await build(), self._budgets.content
        size = sum([each.size for each in built])
        if size <= SMALL_BYTES:
            return built
        if budget.try_reserve(self.caller, size):
            self._amounts[budget] = size
            return built
        del built
        await self.reserve(budget, size)
        return await build()


class ReserveMemory:
    """Middleware that gives each request its `RequestMemory`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._budgets = ProcessBudgets()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The console is an application within the API's, and shares its budgets.
        memory = scope.setdefault(_SCOPE_KEY, RequestMemory(self._budgets))
        try:
            await self._app(scope, receive, send)
        finally:
            memory.release_all()
