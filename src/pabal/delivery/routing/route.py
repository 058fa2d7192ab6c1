"""What all routes share: the queues in which deliveries wait for a provider slot."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from pabal.consumer import Record
from pabal.delivery.retry.rules import NO_FAILOVER, FailoverOptions
from pabal.delivery.routing.fair_queue import FairQueue
from pabal.delivery.routing.slots import ProviderSlot, ProviderSlots
from pabal.delivery.routing.weights import Blocked
from pabal.domain.events import TokenRetirement
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Carrier, Delivery, Lane, Message
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.policy import Wait, short_wait
from pabal.domain.tenants import ShareOf, tenant_of
from pabal.infra import metrics

Requirements = TypeVar("Requirements", bound=Hashable)
Admission = ProviderSlot | FinalOutcome | Wait
Recheck = Callable[[float], FinalOutcome | Wait | None]
"""Given the time, returns what a waiting delivery must do instead, or None to keep waiting."""

_SWEEP_INTERVAL = 0.1


class _Waiter(NamedTuple):
    record: Record[Any]
    message: Message
    recheck: Recheck
    recheck_at: float
    """When a provider that asked for a pause will accept it again, which changes its queue."""
    admission: asyncio.Future[Admission]


class Route(ABC, Generic[Requirements]):
    """Hands out provider slots for one send topic, and learns from the providers' answers.

    `Requirements` is everything about a delivery that affects the choice of provider. Deliveries
    with equal requirements share a queue, in which callers take turns. A waiting delivery keeps its
    worker, which leaves the backlog in the log and in order. It goes to a retry topic only if it
    would delay deliveries that a working provider could accept.
    """

    records_opt_outs = True
    """Whether an opt-out that a provider reports is recorded as the recipient's refusal."""

    def __init__(self, lane: Lane, width: int, share_of: ShareOf) -> None:
        self.width = width
        """How many providers it has."""
        self._lane = lane
        self._urgent = lane == "realtime"
        self._share_of = share_of
        self._queues: dict[Requirements, FairQueue[_Waiter]] = {}
        self._sweeper: asyncio.TimerHandle | None = None

    def admit_at_once(self) -> ProviderSlot | None:
        """Return a slot without the cost of `admit`, or None if there is a choice or a wait."""
        return None

    @abstractmethod
    async def admit(self, record: Record[Any], delivery: Delivery, recheck: Recheck) -> Admission:
        """Wait for a provider slot, or return what to do instead of sending.

        `recheck` is called about ten times a second while the delivery is queued.
        """

    def review(
        self, slot: ProviderSlot, delivery: Delivery, outcome: Outcome, began: float, now: float
    ) -> Outcome:
        """Learn from a provider's answer, and return the outcome to act on, which may differ."""
        slot.limits.throttling.record(outcome, delivery.address, now)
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

    async def learned_carrier(self, delivery: Delivery) -> Carrier | None:
        """Return the carrier that receipts have named for a delivery that states none."""
        return None

    def failover_options(self, delivery: Delivery, failed: str, now: float) -> FailoverOptions:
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
    def _pick(self, requirements: Requirements, now: float) -> ProviderSlots[Any] | Blocked: ...

    def _is_any_working(self, now: float) -> bool:
        return False

    def _queue_limit(self, requirements: Requirements, now: float) -> int | None:
        """Return a limit for a queue that keeps workers from an idle provider, or else None."""
        return None

    async def _admit(
        self,
        requirements: Requirements,
        record: Record[Any],
        message: Message,
        recheck: Recheck,
        recheck_at: float = math.inf,
    ) -> Admission:
        free = None if requirements in self._queues else self._take(requirements)
        admission: Admission
        if isinstance(free, ProviderSlot):
            admission = free
        else:
            waiter = _Waiter(record, message, recheck, recheck_at, asyncio.Future())
            admission = await self._wait(requirements, waiter)
        if isinstance(admission, ProviderSlot):
            await admission.wait_for_rate(self._urgent, message)
        return admission

    def _take(self, requirements: Requirements) -> ProviderSlot | Blocked:
        provider_slots = self._pick(requirements, time.time())
        return (
            ProviderSlot(provider_slots, self._serve)
            if isinstance(provider_slots, ProviderSlots)
            else provider_slots
        )

    async def _wait(self, requirements: Requirements, waiter: _Waiter) -> Admission:
        loop, admission = asyncio.get_running_loop(), waiter.admission
        if requirements not in self._queues:
            self._queues[requirements] = FairQueue(self._share_of)
        self._queues[requirements].append(tenant_of(waiter.message), waiter)
        self._sweeper = self._sweeper or loop.call_later(_SWEEP_INTERVAL, self._sweep)
        try:
            return await admission
        except asyncio.CancelledError:
            if not admission.cancelled() and isinstance(slot := admission.result(), ProviderSlot):
                slot.release()
            raise

    def _serve(self) -> None:
        """Give slots to the head of each queue in turn, until no queue can move."""
        if not self._queues:
            return
        queues = deque(self._queues.items())
        while queues:
            requirements, queue = queues.popleft()
            waiter, slot = queue.peek(), None
            if not waiter.admission.done():
                now, slot = time.time(), self._take(requirements)
                if isinstance(slot, ProviderSlot):
                    waiter.admission.set_result(slot)
                elif slot is Blocked.DOWN and self._is_any_working(now):
                    waiter.admission.set_result(short_wait(waiter.message, now))
                else:
                    continue
            queue.pop(served=slot is not None)
            del self._queues[requirements]
            if queue:
                self._queues[requirements] = queue
                queues.append((requirements, queue))

    def _sweep(self) -> None:
        """Release waiters that should stop: expired, held, draining or over the limit."""
        now = time.time()
        for requirements, queue in self._queues.items():
            queue_limit = self._queue_limit(requirements, now) or len(queue)
            for place, (record, message, recheck, recheck_at, admission) in enumerate(queue):
                if admission.done():
                    continue
                if instead := recheck(now):
                    admission.set_result(instead)
                elif record.draining or now >= recheck_at:
                    admission.set_result(Wait(now))
                elif place >= queue_limit:
                    admission.set_result(short_wait(message, now))
            queue.remove_if(lambda waiter: waiter.admission.done())
        self._queues = {needs: queue for needs, queue in self._queues.items() if queue}
        self._serve()
        loop = asyncio.get_running_loop()
        self._sweeper = loop.call_later(_SWEEP_INTERVAL, self._sweep) if self._queues else None
