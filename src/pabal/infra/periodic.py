"""Runs work on a timer, rather than for each record."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.state.interface import StateUnavailable
from pabal.infra.tasks import cancel_and_wait
from pabal.log import LogUnavailable, RecordRefused

logger = logging.getLogger(__name__)


class PeriodicTask:
    """Calls `work`, sleeps for `interval` seconds, and repeats until `stop` cancels it.

    An unavailable back end is logged once and tried again. Any other exception ends `run`.
    """

    def __init__(self, name: str, interval: float, work: Callable[[], Awaitable[None]]) -> None:
        self._name = name
        self._interval = interval
        self._work = work
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        tasks: list[asyncio.Task[object]] = [
            asyncio.create_task(self._repeat()),
            asyncio.create_task(self._stopping.wait()),
        ]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_and_wait(tasks)
        for task in ended:
            task.result()

    def stop(self) -> None:
        self._stopping.set()

    async def _repeat(self) -> None:
        failing = False
        while not self._stopping.is_set():
            try:
                await self._work()
                failing = False
            except (LogUnavailable, RecordRefused, StateUnavailable, StoreUnavailable) as error:
                if not failing:
                    fields = {"task": self._name, "cause": str(error)}
                    logger.warning("a periodic task waits for a back end", extra=fields)
                failing = True
            await asyncio.sleep(self._interval)
