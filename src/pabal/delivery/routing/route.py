"""What all routes share: the line in which deliveries wait for an outlet."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from pabal.consumer import Record
from pabal.delivery.retry.rules import NO_FAILOVER, FailoverOptions
from pabal.delivery.routing.slots import ProviderSlot, ProviderSlots
from pabal.delivery.routing.weights import Blocked
from pabal.domain.events import TokenRetirement
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Delivery, Lane, Message
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.policy import Wait, short_wait
from pabal.infra import metrics

Needs = TypeVar("Needs", bound=Hashable)
Admission = ProviderSlot | FinalOutcome | Wait
Recheck = Callable[[float], FinalOutcome | Wait | None]
"""Given the time, returns what a waiting delivery must do instead, or None to keep waiting."""

_SWEEP_INTERVAL = 0.1


class _Waiter(NamedTuple):
    record: Record[Any]
    message: Message
    recheck: Recheck
    look_again_at: float
    """When its needs change, as a vendor will have it again."""
    admission: asyncio.Future[Admission]


class Route(ABC, Generic[Needs]):
    """`Needs` is all of a delivery that bears on the choice. Equal needs wait first in, first out.

    A waiter holds its worker, which leaves the backlog in the log and in order. It steps aside
    only where it would hold up deliveries that a working vendor could take.
    """

    def __init__(self, lane: Lane, width: int) -> None:
        self.width = width
        """How many outlets it has."""
        self._lane = lane
        self._urgent = lane == "realtime"
        self._lines: dict[Needs, deque[_Waiter]] = {}
        self._sweeper: asyncio.TimerHandle | None = None

    def admit_at_once(self) -> ProviderSlot | None:
        """A short cut past `admit`, where there is nothing to choose and nothing to wait for."""
        return None

    @abstractmethod
    async def admit(self, record: Record[Any], delivery: Delivery, recheck: Recheck) -> Admission:
        """Wait for a provider slot, or return what to do instead of sending.

        `recheck` is called about ten times a second while the delivery waits in line.
        """

    def review(
        self, slot: ProviderSlot, delivery: Delivery, outcome: Outcome, began: float, now: float
    ) -> Outcome:
        """Learn from a provider's answer, and return the outcome to act on, which may differ."""
        slot.pace.throttling.record(outcome, delivery.address, now)
        if outcome.recipient_only and outcome.verdict is not Verdict.PERMANENT:
            metrics.RECIPIENT_FAULTS.labels(self._lane, slot.provider).inc()
        return self._review(slot.provider, delivery, outcome, began, now)

    @abstractmethod
    async def confirm(
        self, provider: str, delivery: Delivery, outcome: Outcome, began: float
    ) -> Outcome:
        """Return the outcome to act on for a reviewed call that was not accepted.

        May wait two seconds, to see whose fault a refusal is, so release the slot first.
        """

    def prospects(self, delivery: Delivery, failed: str, now: float) -> FailoverOptions:
        """Return the failover options of a delivery that the provider `failed` did not accept."""
        return NO_FAILOVER

    def retirements(
        self, delivery: Delivery, outcome: Outcome, began: float
    ) -> Sequence[TokenRetirement]:
        """Return the device tokens to retire or restore after a refused call has been reviewed."""
        return ()

    @abstractmethod
    def _review(
        self, provider: str, delivery: Delivery, outcome: Outcome, began: float, now: float
    ) -> Outcome: ...

    @abstractmethod
    def _pick(self, needs: Needs, now: float) -> ProviderSlots[Any] | Blocked: ...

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
        recheck: Recheck,
        look_again_at: float = math.inf,
    ) -> Admission:
        free = None if needs in self._lines else self._take(needs)
        admission: Admission
        if isinstance(free, ProviderSlot):
            admission = free
        else:
            waiter = _Waiter(record, message, recheck, look_again_at, asyncio.Future())
            admission = await self._wait(needs, waiter)
        if isinstance(admission, ProviderSlot):
            await admission.wait_for_rate(self._urgent, message.deadline)
        return admission

    def _take(self, needs: Needs) -> ProviderSlot | Blocked:
        outlet = self._pick(needs, time.time())
        return ProviderSlot(outlet, self._serve) if isinstance(outlet, ProviderSlots) else outlet

    async def _wait(self, needs: Needs, waiter: _Waiter) -> Admission:
        loop, admission = asyncio.get_running_loop(), waiter.admission
        self._lines.setdefault(needs, deque()).append(waiter)
        self._sweeper = self._sweeper or loop.call_later(_SWEEP_INTERVAL, self._sweep)
        try:
            return await admission
        except asyncio.CancelledError:
            if not admission.cancelled() and isinstance(slot := admission.result(), ProviderSlot):
                slot.release()
            raise

    def _serve(self) -> None:
        """Takes from each line in turn, until none can move."""
        if not self._lines:
            return
        lines = deque(self._lines.items())
        while lines:
            needs, line = lines.popleft()
            if not line[0].admission.done():
                now, slot = time.time(), self._take(needs)
                if isinstance(slot, ProviderSlot):
                    line[0].admission.set_result(slot)
                elif slot is Blocked.DOWN and self._is_any_working(now):
                    line[0].admission.set_result(short_wait(line[0].message, now))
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
            for place, (record, message, recheck, look_again_at, admission) in enumerate(line):
                if admission.done():
                    continue
                if instead := recheck(now):
                    admission.set_result(instead)
                elif record.draining or now >= look_again_at:
                    admission.set_result(Wait(now))
                elif place >= fair_length:
                    admission.set_result(short_wait(message, now))
        waiting = {
            needs: deque(waiter for waiter in line if not waiter.admission.done())
            for needs, line in self._lines.items()
        }
        self._lines = {needs: line for needs, line in waiting.items() if line}
        self._serve()
        loop = asyncio.get_running_loop()
        self._sweeper = loop.call_later(_SWEEP_INTERVAL, self._sweep) if self._lines else None
