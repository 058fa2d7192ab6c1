"""Calls a provider's adapter under a deadline that the send stage owns.

An adapter is asked to keep its time limit and to return an `Outcome`, but is not trusted to.
Whatever it does, short of blocking the event loop, the stage gets a valid outcome in time.
"""

import asyncio
import logging
from collections.abc import Awaitable
from time import monotonic
from typing import Any

import msgspec

from pabal.delivery.routing.slots import ProviderSlot
from pabal.domain.messages import Delivery
from pabal.domain.outcomes import INVALID_RESULT, Outcome, Verdict
from pabal.infra.tasks import in_own_task
from pabal.infra.tracing import traced_call
from pabal.providers.adapter_errors import report_adapter_error

logger = logging.getLogger(__name__)

GRACE = 1.0
"""Seconds past its time limit that an adapter has to report its own, more exact, time-out."""
_SWEEP_INTERVAL = 0.25
_LONGEST_RETRY_AFTER = 86_400.0


class DeadlineCaller:
    """Makes one lane's provider calls, and cancels any that outlasts the lane's time limit.

    All calls have the same limit, so one periodic sweep replaces a timer for each.
    """

    def __init__(self, time_limit: float) -> None:
        self._time_limit = time_limit
        self._loop = asyncio.get_running_loop()
        self._deadlines: dict[asyncio.Task[Any], float] = {}
        self._sweeper: asyncio.TimerHandle | None = None

    async def send(self, slot: ProviderSlot, delivery: Delivery) -> Outcome:
        """Return the provider's answer: UNKNOWN if the adapter hangs, raises or misreports."""
        task = asyncio.current_task(self._loop)  # Finding the loop would take a system call.
        assert task is not None
        self._deadlines[task] = monotonic() + self._time_limit + GRACE
        if self._sweeper is None:
            self._schedule_sweep()
        try:
            adapter = slot.adapter
            call: Awaitable[Outcome] = adapter.send(delivery, self._time_limit)
            if not adapter.runs_inline:
                call = _validated(slot.provider, in_own_task(call))
            message = delivery.message
            return await (traced_call(message, slot.provider, call) if message.trace else call)
        except asyncio.CancelledError:
            if task in self._deadlines or task.cancelling() > 1:
                raise  # The consumer cancelled it, whether or not the sweep did too.
            logger.error("an adapter outlasted its time limit", extra={"provider": slot.provider})
            return Outcome(Verdict.UNKNOWN, "adapter_timeout")
        except Exception as error:
            return Outcome(Verdict.UNKNOWN, report_adapter_error(slot.provider, error))
        finally:
            if self._deadlines.pop(task, None) is None:
                task.uncancel()

    def _schedule_sweep(self) -> None:
        self._sweeper = self._loop.call_later(_SWEEP_INTERVAL, self._sweep)

    def _sweep(self) -> None:
        now = monotonic()
        for task in [task for task, deadline in self._deadlines.items() if deadline <= now]:
            del self._deadlines[task]
            task.cancel()
        self._sweeper = None
        if self._deadlines:
            self._schedule_sweep()


async def _validated(provider: str, call: Awaitable[Any]) -> Outcome:
    """Return a plug-in's result as an `Outcome` whose fields can all be stored."""
    result = await call
    try:
        fields = msgspec.structs.asdict(result)
        fields |= {
            key: str(fields[key]) for key in ("code", "vendor_id") if fields[key] is not None
        }
        outcome = msgspec.convert(fields, Outcome, strict=False)
    except (TypeError, KeyError, msgspec.ValidationError):
        logged = {"provider": provider, "type": type(result).__name__}
        logger.error("an adapter returned something other than a valid Outcome", extra=logged)
        return Outcome(Verdict.UNKNOWN, INVALID_RESULT)
    if outcome.retry_after is None or 0 <= outcome.retry_after <= _LONGEST_RETRY_AFTER:
        return outcome
    wait = _LONGEST_RETRY_AFTER if outcome.retry_after > 0 else None
    return msgspec.structs.replace(outcome, retry_after=wait)
