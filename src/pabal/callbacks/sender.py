"""Sends one caller's pending callbacks to its webhook, with retries."""

import asyncio
import logging
import random
import re
import time
from collections.abc import Sequence

from pabal.callbacks.payload import WebhookPayload, payload_for
from pabal.callbacks.store import AttemptResult, Callback, CallbackStore, PendingCallback
from pabal.consumer import Retry
from pabal.history.store import HistoryStore
from pabal.infra import metrics
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.database import Database
from pabal.infra.tasks import cancel_and_wait
from pabal.providers.http import Response, Transport
from pabal.settings.callbacks import CallbackSettings

logger = logging.getLogger(__name__)

_ORIGIN = re.compile("^https?://[^/?]+")
_TIME_TO_RECORD = 20
"""Seconds by which a lease outlasts its request, to leave time to store the result."""
_BATCH_WAIT = 0.05
_PAUSE_A_FAILURE = 0.02
"""Seconds to pause for each failure, which limits a dead receiver to 50 attempts a second."""


class WebhookSender:
    """Sends one caller's callbacks. Its connections and cap are its own, so it delays no other."""

    def __init__(self, caller: str, settings: CallbackSettings, database: Database) -> None:
        self._caller = caller
        self._settings = settings
        self._callbacks = CallbackStore(database)
        self._history = HistoryStore(database)
        self._retry = Retry(None, settings.first_delay, settings.max_delay)
        # The wait for a connection must not come out of the receiver's time.
        self._longest_request = 1.5 * settings.time_limit
        self._origin = ""
        self._transport: Transport | None = None
        self._in_flight: set[asyncio.Task[AttemptResult]] = set()
        self._results: list[AttemptResult] = []
        self._running: asyncio.Task[None] | None = None
        self._woken = self._stopping = False
        self._quiet_until = 0.0

    def wake(self) -> None:
        """Start sending in the background, if not already, until no callback is due."""
        self._woken = True
        if self._running is None or self._running.done():
            self.check()
            self._running = asyncio.create_task(self._run())

    def check(self) -> None:
        """Raise the error that ended the background task, if there was one."""
        if self._running and self._running.done():
            self._running.result()

    async def close(self, drain_time: float) -> None:
        """Wait up to `drain_time` for requests. One that is cut off is repeated after its lease."""
        self._stopping = True
        if self._running:
            await asyncio.wait([self._running], timeout=drain_time)
            await cancel_and_wait([self._running, *self._in_flight])
        self._close_transport()

    async def _run(self) -> None:
        while self._woken or self._in_flight or self._results:
            room = self._settings.concurrency - len(self._in_flight)
            if self._results or (self._woken and room):
                try:
                    await self._exchange(0 if self._stopping else room)
                except StoreUnavailable as error:
                    self._warn("callbacks wait for the database", str(error))
                    await asyncio.sleep(1)
            if self._in_flight:
                ended, self._in_flight = await asyncio.wait(self._in_flight, timeout=_BATCH_WAIT)
                results = [task.result() for task in ended]
                self._results += results
                await asyncio.sleep(_PAUSE_A_FAILURE * sum(bool(one.failure) for one in results))

    async def _exchange(self, room: int) -> None:
        """Store the finished attempts' results, then lease and start up to `room` more."""
        self._woken, now = False, time.time()
        lease = now + self._longest_request + _TIME_TO_RECORD
        callback, leased = await self._callbacks.exchange(
            self._caller, self._results, room, now, lease
        )
        self._results = []
        if callback and leased:
            await self._start_requests(callback, leased)

    async def _start_requests(self, callback: Callback, leased: Sequence[PendingCallback]) -> None:
        histories = await self._history.read_many([pending.message_id for pending in leased])
        # One random number for all, so that equal retry times can be stored in one statement.
        now, chance = time.time(), random.random()
        for pending in leased:
            delay = self._retry.delay(pending.failures + 1, chance)
            history = histories.get(pending.message_id)
            if history is None:  # Its steps reached history before it did.
                self._results.append(AttemptResult(pending, pending.acknowledged, now + delay))
            elif history[0].caller == self._caller and (
                payload := payload_for(*history, pending.acknowledged)
            ):
                self._in_flight.add(
                    asyncio.create_task(self._post(callback, pending, payload, delay))
                )
            else:
                self._results.append(AttemptResult(pending, pending.acknowledged))

    async def _post(
        self, callback: Callback, pending: PendingCallback, payload: WebhookPayload, delay: float
    ) -> AttemptResult:
        transport, path = self._transport_for(callback.url)
        now = time.time()
        # If this process was paused past its lease, another may be sending the callback by now.
        ends_at = min(now + self._longest_request, pending.leased_until)
        answer = await transport.post(
            path,
            payload.body,
            deadline=time.monotonic() + ends_at - now,
            expires_at=ends_at - self._settings.time_limit,
            headers=payload.headers(callback.secrets(now), now),
        )
        if not isinstance(answer, Response):
            failure = answer.code or "no_answer"
        elif answer.status // 100 == 2:
            metrics.CALLBACKS.labels(self._caller, "acknowledged").inc()
            return AttemptResult(pending, payload.status_key)
        else:
            failure = f"http_{answer.status}"
            asked = answer.retry_after(time.time()) or 0
            delay = max(delay, min(asked, self._settings.max_delay))
        metrics.CALLBACKS.labels(self._caller, "failed").inc()
        self._warn("a callback failed and will be retried", failure)
        return AttemptResult(pending, pending.acknowledged, round(time.time() + delay, 1), failure)

    def _transport_for(self, url: str) -> tuple[Transport, str]:
        path = _ORIGIN.sub("", url)
        origin = url.removesuffix(path)
        if self._transport is None or origin != self._origin:
            self._close_transport()
            self._origin, self._transport = origin, Transport(origin, self._settings.ca_file)
        return self._transport, path

    def _close_transport(self) -> None:
        if self._transport:
            self._transport.close()

    def _warn(self, message: str, cause: str) -> None:
        """Log a warning, at most once a minute."""
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + 60
            logger.warning(message, extra={"caller": self._caller, "cause": cause})
