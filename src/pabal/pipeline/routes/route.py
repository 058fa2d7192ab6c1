"""What all routes share: the line in which deliveries wait for an outlet."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable
from typing import Any, Generic, NamedTuple, TypeVar

from pabal.consumer import Record
from pabal.domain.consent import Standing
from pabal.domain.endings import Ending
from pabal.domain.messages import Delivery, Lane, Message
from pabal.domain.outcomes import Outcome
from pabal.domain.routing import Blocked
from pabal.domain.sending import ALONE, Prospects, Wait, decide, next_look
from pabal.domain.stops import Stops
from pabal.pipeline.outlets import Outlet

Needs = TypeVar("Needs", bound=Hashable)
Admission = Outlet[Any] | Ending | Wait

_SWEEP_INTERVAL = 0.1


class _Waiter(NamedTuple):
    record: Record[Any]
    message: Message
    standing: Standing | None
    look_again_at: float
    """When its needs change, as a vendor will have it again."""
    admission: asyncio.Future[Admission]


class Route(ABC, Generic[Needs]):
    """`Needs` is all of a delivery that bears on the choice. Equal needs wait first in, first out.

    A waiter holds its worker, which leaves the backlog in the log and in order. It steps aside
    only where it would hold up deliveries that a working vendor could take.
    """

    def __init__(self, lane: Lane, stops: Stops, width: int) -> None:
        self.width = width
        """How many outlets it has."""
        self._lane = lane
        self._stops = stops
        self._urgent = lane == "realtime"
        self._lines: dict[Needs, deque[_Waiter]] = {}
        self._sweeper: asyncio.TimerHandle | None = None

    def admit_at_once(self) -> Outlet[Any] | None:
        """A short cut past `admit`, where there is nothing to choose and nothing to wait for."""
        return None

    @abstractmethod
    async def admit(
        self, record: Record[Any], delivery: Delivery, standing: Standing | None
    ) -> Admission:
        """An outlet with a place held, which must be given to `release`; or what to do instead."""

    @abstractmethod
    def review(
        self, outlet: Outlet[Any], delivery: Delivery, outcome: Outcome, began: float, now: float
    ) -> Outcome:
        """Learns from a vendor's answer, and may correct it."""

    def prospects(self, delivery: Delivery, failed: str, now: float) -> Prospects:
        return ALONE

    def release(self, outlet: Outlet[Any]) -> None:
        outlet.in_flight -= 1
        if self._lines:
            self._serve()

    @abstractmethod
    def _pick(self, needs: Needs, now: float) -> Outlet[Any] | Blocked: ...

    def _is_any_working(self, now: float) -> bool:
        return False

    def _fair_length(self, needs: Needs, now: float) -> int | None:
        """How long this line may be, if it is keeping workers from a vendor that it cannot use."""
        return None

    async def _admit(
        self,
        needs: Needs,
        record: Record[Any],
        message: Message,
        standing: Standing | None,
        look_again_at: float = math.inf,
    ) -> Admission:
        free = None if needs in self._lines else self._take(needs)
        admission: Admission
        if isinstance(free, Outlet):
            admission = free
        else:
            waiter = _Waiter(record, message, standing, look_again_at, asyncio.Future())
            admission = await self._wait(needs, waiter)
        if isinstance(admission, Outlet) and (quota := admission.pace.quota):
            try:
                await quota.take(self._urgent, message.deadline)
            except asyncio.CancelledError:
                admission.in_flight -= 1
                raise
            finally:
                admission.queued -= 1
                self._serve()
        return admission

    def _take(self, needs: Needs) -> Outlet[Any] | Blocked:
        outlet = self._pick(needs, time.time())
        if isinstance(outlet, Outlet):
            outlet.in_flight += 1
            outlet.queued += outlet.pace.quota is not None
        return outlet

    async def _wait(self, needs: Needs, waiter: _Waiter) -> Admission:
        loop, admission = asyncio.get_running_loop(), waiter.admission
        self._lines.setdefault(needs, deque()).append(waiter)
        self._sweeper = self._sweeper or loop.call_later(_SWEEP_INTERVAL, self._sweep)
        try:
            return await admission
        except asyncio.CancelledError:
            if not admission.cancelled() and isinstance(outlet := admission.result(), Outlet):
                outlet.queued -= outlet.pace.quota is not None
                self.release(outlet)
            raise

    def _serve(self) -> None:
        """Takes from each line in turn, until none can move."""
        lines = deque(self._lines.items())
        while lines:
            needs, line = lines.popleft()
            if not line[0].admission.done():
                now, outlet = time.time(), self._take(needs)
                if isinstance(outlet, Outlet):
                    line[0].admission.set_result(outlet)
                elif outlet is Blocked.DOWN and self._is_any_working(now):
                    line[0].admission.set_result(next_look(line[0].message, now))
                else:
                    continue
            line.popleft()
            del self._lines[needs]
            if line:
                self._lines[needs] = line
                lines.append((needs, line))

    def _sweep(self) -> None:
        now = time.time()
        for needs, line in self._lines.items():
            fair_length = self._fair_length(needs, now) or len(line)
            for place, (record, message, standing, look_again_at, admission) in enumerate(line):
                if admission.done():
                    continue
                if instead := decide(message, now, self._stops, standing):
                    admission.set_result(instead)
                elif record.draining or now >= look_again_at:
                    admission.set_result(Wait(now))
                elif place >= fair_length:
                    admission.set_result(next_look(message, now))
        waiting = {
            needs: deque(waiter for waiter in line if not waiter.admission.done())
            for needs, line in self._lines.items()
        }
        self._lines = {needs: line for needs, line in waiting.items() if line}
        self._serve()
        loop = asyncio.get_running_loop()
        self._sweeper = loop.call_later(_SWEEP_INTERVAL, self._sweep) if self._lines else None
