"""Gives each text its result when that is due, and posts it to the sender's webhook."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any

from pabal.simulator import faults
from pabal.simulator.record import Counts
from pabal.simulator.texts.poster import Poster
from pabal.simulator.texts.text_store import Text
from pabal.simulator.texts.vendor import TextVendorRules, WebhookCall

PlannedResult = tuple[Text, str | None]
"""With the code that it is to end in; None if it never will."""

DEFAULT_DELAY = 0.05
_GATHER = 0.01
_GATHER_TO_REORDER = 0.2
_RETRY_PAUSE = 0.5


class Receipts:
    def __init__(self, vendor: TextVendorRules, counts: Counts) -> None:
        self.delay = DEFAULT_DELAY
        self.faults: set[type[faults.WebhookFault]] = set()
        self._vendor = vendor
        self._counts = counts
        self._poster = Poster()
        self._unposted: list[Text] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def expect(self, outcomes: list[PlannedResult], latency: float) -> asyncio.Future[None] | None:
        """Schedule these texts' results. Return a future if the response must wait for them."""
        if faults.EarlyWebhooks in self.faults:
            return self._start(self._post(self._settle(outcomes)))
        if outcomes:
            self._start(self._settle_after(latency + self.delay, outcomes))
        return None

    async def close(self) -> None:
        """Cancel the results and webhook calls that are still due."""
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        self._poster.close()

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _settle(self, outcomes: list[PlannedResult]) -> list[Text]:
        now = time.time()
        for text, code in outcomes:
            content = text.content
            text.updated_at = now
            content.result = code
            if code is not None:
                content.result_at = now
                content.delivered = code == self._vendor.codes(text).delivered
            if content.delivered:
                content.delivered_at = now
                self._counts.delivered += 1
            self._vendor.note_update(text)
        return [text for text, _ in outcomes]

    async def _settle_after(self, seconds: float, outcomes: list[PlannedResult]) -> None:
        await asyncio.sleep(seconds)
        texts = self._settle(outcomes)
        if faults.WithholdWebhooks in self.faults:
            return
        first = not self._unposted
        self._unposted += texts
        if first:
            reorder = faults.ReorderWebhooks in self.faults
            await asyncio.sleep(_GATHER_TO_REORDER if reorder else _GATHER)
            texts, self._unposted = self._unposted, []
            await self._post(texts)

    async def _post(self, texts: list[Text]) -> None:
        if faults.WithholdWebhooks in self.faults:
            return
        times = 2 if faults.RepeatWebhooks in self.faults else 1
        series = self._vendor.posts(texts, backwards=faults.ReorderWebhooks in self.faults)
        async with asyncio.TaskGroup() as group:
            for posts in series:
                group.create_task(self._post_in_order(posts * times))

    async def _post_in_order(self, posts: list[WebhookCall]) -> None:
        for post in posts:
            await self._call(post)

    async def _call(self, post: WebhookCall, pause: float = 0.0) -> None:
        if pause:
            await asyncio.sleep(pause)
        if await self._poster.post(post):
            self._counts.webhooks += 1
            return
        self._counts.failed_webhooks += 1
        if retry := self._vendor.retry_of(post):
            self._start(self._call(retry, _RETRY_PAUSE))
