"""Lets sends that are in flight together share a vendor's batch call."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from time import monotonic, time
from typing import Generic, TypeVar

from msgspec import Raw, Struct

from pabal.domain.messages import Delivery
from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.http import Response, Transport
from pabal.providers.http.exchange import EXPIRED
from pabal.providers.vendor import CALL_LIMIT_CODE

logger = logging.getLogger(__name__)

LINGER = 0.01
MAX_MEMBERS = 1000
MAX_BYTES = 900_000
SHARE_FOR_WAITING = 1 / 3
"""The part of a batch's time that it may spend waiting for permission to call."""

_CAUSED_BY_ONE_MEMBER = {Verdict.PERMANENT, Verdict.DEAD, Verdict.OPT_OUT, Verdict.ELSEWHERE}
_BATCH_REFUSED = Outcome(Verdict.RETRY, "batch_refused", retry_after=0, recipient_only=True)
_ADAPTER_ERROR = Outcome(Verdict.UNKNOWN, "adapter_error")
_EXPIRED_WAITING = Outcome(Verdict.THROTTLE, CALL_LIMIT_CODE, recipient_only=True)

Shared = TypeVar("Shared", bound=Hashable)
Acquire = Callable[[bool, float], Awaitable[Outcome | None]]
"""`CallBudget.acquire` for one kind of call."""


class BatchedSend(Struct):
    """One delivery in a batch, and the future that its sender awaits."""

    ticket: str
    delivery: Delivery
    entry: Raw
    """Its part of the request, as JSON."""
    result: asyncio.Future[Outcome]

    def end(self, outcome: Outcome) -> None:
        if not self.result.done():
            self.result.set_result(outcome)


class RequestBatch(Struct):
    """The sends that will share one request. `deadline` is on the monotonic clock."""

    members: list[BatchedSend]
    deadline: float
    key: Hashable = None
    """Its place among the batches that are open to new members."""
    size: int = 0
    is_started: bool = False

    def entries(self) -> list[Raw]:
        return [member.entry for member in self.members]

    def post(
        self, transport: Transport, path: str, body: bytes, headers: list[bytes] | None = None
    ) -> Awaitable[Response | Outcome]:
        """POST the batch. Returns `EXPIRED`, unsent, if a member expires or is cancelled first."""
        expires_at = min(member.delivery.message.expires_at for member in self.members)
        return transport.post(path, body, self.deadline, expires_at, headers, self._is_intact)

    def _is_intact(self) -> bool:
        return not any(member.result.done() for member in self.members)


class RequestBatcher(Generic[Shared]):
    """Gathers sends that have the same `shared` part, and hands each batch to `call`.

    `call` makes one request, and returns an outcome for each member or one for the request as a
    whole. A request refused as a whole was not acted on, so its halves are tried apart until the
    member at fault stands alone. Nothing that may have been accepted is ever sent again.

    With `acquire`, each request first waits for permission, and its batch grows meanwhile.
    """

    def __init__(
        self,
        call: Callable[[Shared, RequestBatch], Awaitable[Outcome | list[Outcome]]],
        acquire: Acquire | None = None,
    ) -> None:
        self._call = call
        self._acquire = acquire
        self._open: dict[Hashable, tuple[Shared, RequestBatch]] = {}
        self._flush_timer: asyncio.Handle | None = None
        self._in_flight: set[asyncio.Task[None]] = set()

    def send(
        self, shared: Shared, ticket: str, delivery: Delivery, entry: bytes, time_limit: float
    ) -> asyncio.Future[Outcome]:
        """Add a delivery to a batch, and return a future for its outcome.

        Cancelling the future keeps the delivery out of any request that has yet to be sent.
        """
        loop = asyncio.get_running_loop()
        deadline = monotonic() + time_limit
        # Only sends with equal time limits share a batch, so a short limit cuts off no other.
        key = shared, round(time_limit, 1)
        if key not in self._open:
            self._open[key] = shared, RequestBatch([], deadline, key)
        batch = self._open[key][1]
        member = BatchedSend(ticket, delivery, Raw(entry), loop.create_future())
        batch.members.append(member)
        batch.deadline = min(batch.deadline, deadline)
        batch.size += len(entry)
        if len(batch.members) >= MAX_MEMBERS or batch.size >= MAX_BYTES:
            self._start(*self._open.pop(key))
        elif self._flush_timer is None and not batch.is_started:
            if any(not task.done() for task in self._in_flight):
                self._flush_timer = loop.call_later(LINGER, self._flush)
            else:
                self._flush_timer = loop.call_soon(self._flush)
        return member.result

    async def close(self) -> None:
        """Wait for every send to end. If the transport is closed first, none of them is sent."""
        self._flush()
        while self._in_flight:
            await asyncio.wait(self._in_flight)

    def _flush(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
            self._flush_timer = None
        for shared, batch in self._open.values():
            self._start(shared, batch)

    def _start(self, shared: Shared, batch: RequestBatch) -> None:
        if batch.is_started:
            return
        batch.is_started = True
        task = asyncio.create_task(self._send_batch(shared, batch))
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)

    async def _send_batch(self, shared: Shared, batch: RequestBatch) -> None:
        if self._acquire:
            await _wait_for_permission(batch, self._acquire)
        if batch.key in self._open and self._open[batch.key][1] is batch:
            del self._open[batch.key]
        began = monotonic()
        members = batch.members = _still_wanted(batch.members)
        if not members:
            return
        try:
            answer = await self._call(shared, batch)
        except Exception:
            logger.exception("a batch call failed inside its adapter")
            answer = _ADAPTER_ERROR
        if isinstance(answer, Outcome):
            if parts := _next_tries(batch, answer, monotonic() - began):
                for part in parts:
                    self._start(shared, RequestBatch(part, batch.deadline))
                return
            for_all = _BATCH_REFUSED if _may_be_one_members_fault(members, answer) else answer
            answer = [for_all] * len(members)
        for member, outcome in zip(members, answer, strict=True):
            member.end(outcome)


async def _wait_for_permission(batch: RequestBatch, acquire: Acquire) -> None:
    """Wait for the call budget, and end as throttled the members that cannot be sent in time."""
    urgent = batch.members[0].delivery.message.lane == "realtime"
    refusal = await acquire(urgent, (batch.deadline - monotonic()) * SHARE_FOR_WAITING)
    now = time()
    for member in batch.members:
        if refusal or member.delivery.message.deadline <= now:
            member.end(refusal or _EXPIRED_WAITING)


def _still_wanted(members: list[BatchedSend]) -> list[BatchedSend]:
    """End the members that have expired, and return those that still await an outcome."""
    now = time()
    for member in members:
        if member.delivery.message.expires_at <= now:
            member.end(EXPIRED)
    return [member for member in members if not member.result.done()]


def _may_be_one_members_fault(members: list[BatchedSend], answer: Outcome) -> bool:
    return len(members) > 1 and answer.verdict in _CAUSED_BY_ONE_MEMBER


def _next_tries(batch: RequestBatch, answer: Outcome, took: float) -> list[list[BatchedSend]]:
    """Return the groups to send again after a request failed as a whole, if any."""
    members, time_left = batch.members, batch.deadline - monotonic()
    if answer is EXPIRED and time_left > 0:
        return [members]
    # A request that ran out of time would turn a definite refusal into an unknown outcome.
    if _may_be_one_members_fault(members, answer) and time_left > 2 * took:
        half = len(members) // 2
        return [members[:half], members[half:]]
    return []
