"""What history says of each message, read in bulk and as seldom as can be."""

import asyncio
import time
from contextlib import suppress

from pabal.infra.sql.backend import StoreUnavailable

_AT_ONCE = 1000
_UNDER_WAY = {"accepted", "scheduled", "retrying"}


class Ledger:
    def __init__(self, store, time_limit):
        self.time_outs = {}
        """By message id, the (masked address, start, end) of each call that timed out."""
        self._store = store
        self._time_limit = time_limit
        self._statuses = {}

    def status_of(self, message_id):
        """As last read, in the shape of the API's answer. None if history did not have it."""
        return self._statuses.get(message_id)

    async def wait_sent(self, messages, timeout):
        """Until none of them waits to be sent, or the time is up."""
        await self._wait(messages, lambda status: status["status"] not in _UNDER_WAY, timeout)

    async def wait_final(self, messages, timeout):
        """Until all are final, or the time is up. Then reads again all that could still change."""
        await self._wait(messages, lambda status: status["final"], timeout)
        for some in _portions(self._short_of(_is_at_its_best, messages)):
            await self._read(some)

    async def _wait(self, messages, is_done, timeout):
        deadline = time.monotonic() + timeout
        for some in _portions(self._short_of(is_done, messages)):
            while some and time.monotonic() < deadline:
                with suppress(StoreUnavailable):
                    await self._read(some)
                if some := self._short_of(is_done, some):
                    await asyncio.sleep(0.3)

    def _short_of(self, is_done, messages):
        known = self._statuses
        return [each for each in messages if each.id not in known or not is_done(known[each.id])]

    async def _read(self, messages):
        for timeline in await self._store.history.timelines_of([each.id for each in messages]):
            deliveries = list(map(_outline, timeline.deliveries))
            more = {"deliveries": deliveries, "digest": timeline.digest}
            self._statuses[timeline.id] = _outline(timeline) | more
            if spans := list(self._time_outs_in(timeline)):
                self.time_outs[timeline.id] = spans

    def _time_outs_in(self, timeline):
        for delivery in timeline.deliveries:
            for attempt in delivery.attempts:
                start, took = attempt.at.timestamp(), attempt.duration_ms / 1000
                if attempt.outcome == "unknown" and took >= 0.95 * self._time_limit:
                    yield delivery.address, start, start + took


def _outline(timeline):
    return {"status": timeline.status.value, "final": timeline.final, "reason": timeline.reason}


def _is_at_its_best(status):
    every = [status, *status["deliveries"]]
    return all(each["final"] and each["status"] in ("sent", "delivered") for each in every)


def _portions(messages):
    return [messages[start : start + _AT_ONCE] for start in range(0, len(messages), _AT_ONCE)]
