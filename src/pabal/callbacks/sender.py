"""Carries one caller's notices to its receiver."""

import asyncio
import logging
import random
import re
import time
from collections.abc import Sequence

from pabal.callbacks.payload import WebhookPayload, payload_for
from pabal.callbacks.store import Callback, CallbackStore, PendingCallback, Settled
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
"""A lease outlasts its request by this much."""
_GATHERING = 0.05
_PAUSE_A_FAILURE = 0.02
"""So a dead receiver costs 50 attempts a second, however long its backlog."""


class WebhookSender:
    """Has its own connections and its own cap on requests, so it holds up no other caller."""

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
        self._in_flight: set[asyncio.Task[Settled]] = set()
        self._settled: list[Settled] = []
        self._running: asyncio.Task[None] | None = None
        self._woken = self._stopping = False
        self._quiet_until = 0.0

    def wake(self) -> None:
        """It runs until nothing is due."""
        self._woken = True
        if self._running is None or self._running.done():
            self.check()
            self._running = asyncio.create_task(self._run())

    def check(self) -> None:
        """Raises what it died of."""
        if self._running and self._running.done():
            self._running.result()

    async def close(self, drain_time: float) -> None:
        """A request that is cut off is repeated once its lease is over."""
        self._stopping = True
        if self._running:
            await asyncio.wait([self._running], timeout=drain_time)
            await cancel_and_wait([self._running, *self._in_flight])
        self._hang_up()

    async def _run(self) -> None:
        while self._woken or self._in_flight or self._settled:
            room = self._settings.concurrency - len(self._in_flight)
            if self._settled or (self._woken and room):
                try:
                    await self._exchange(0 if self._stopping else room)
                except StoreUnavailable as error:
                    self._warn("callbacks wait for the database", str(error))
                    await asyncio.sleep(1)
            if self._in_flight:
                ended, self._in_flight = await asyncio.wait(self._in_flight, timeout=_GATHERING)
                settled = [task.result() for task in ended]
                self._settled += settled
                await asyncio.sleep(_PAUSE_A_FAILURE * sum(bool(one.failure) for one in settled))

    async def _exchange(self, room: int) -> None:
        self._woken, now = False, time.time()
        lease = now + self._longest_request + _TIME_TO_RECORD
        callback, notices = await self._callbacks.exchange(
            self._caller, self._settled, room, now, lease
        )
        self._settled = []
        if callback and notices:
            await self._set_off(callback, notices)

    async def _set_off(self, callback: Callback, notices: Sequence[PendingCallback]) -> None:
        stories = await self._history.read_many([notice.message_id for notice in notices])
        # Shared, so that those alike are settled in one statement.
        now, chance = time.time(), random.random()
        for notice in notices:
            delay = self._retry.delay(notice.failures + 1, chance)
            story = stories.get(notice.message_id)
            if story is None:  # Its steps reached history before it did.
                self._settled.append(Settled(notice, notice.told, now + delay))
            elif story[0].caller == self._caller and (news := payload_for(*story, notice.told)):
                self._in_flight.add(asyncio.create_task(self._post(callback, notice, news, delay)))
            else:
                self._settled.append(Settled(notice, notice.told))

    async def _post(
        self, callback: Callback, notice: PendingCallback, news: WebhookPayload, delay: float
    ) -> Settled:
        transport, path = self._line_to(callback.url)
        now = time.time()
        # After a freeze, the notice may be with another process by now.
        ends_at = min(now + self._longest_request, notice.leased_until)
        answer = await transport.post(
            path,
            news.body,
            deadline=time.monotonic() + ends_at - now,
            expires_at=ends_at - self._settings.time_limit,
            headers=news.headers(callback.secrets(now), now),
        )
        if not isinstance(answer, Response):
            failure = answer.code or "no_answer"
        elif answer.status // 100 == 2:
            metrics.CALLBACKS.labels(self._caller, "acknowledged").inc()
            return Settled(notice, news.gist)
        else:
            failure = f"http_{answer.status}"
            asked = answer.retry_after(time.time()) or 0
            delay = max(delay, min(asked, self._settings.max_delay))
        metrics.CALLBACKS.labels(self._caller, "failed").inc()
        self._warn("a callback failed and will be retried", failure)
        return Settled(notice, notice.told, round(time.time() + delay, 1), failure)

    def _line_to(self, url: str) -> tuple[Transport, str]:
        path = _ORIGIN.sub("", url)
        origin = url.removesuffix(path)
        if self._transport is None or origin != self._origin:
            self._hang_up()
            self._origin, self._transport = origin, Transport(origin, self._settings.ca_file)
        return self._transport, path

    def _hang_up(self) -> None:
        if self._transport:
            self._transport.close()

    def _warn(self, message: str, cause: str) -> None:
        """Once a minute at most."""
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + 60
            logger.warning(message, extra={"caller": self._caller, "cause": cause})
