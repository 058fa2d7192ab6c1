"""Waits out an outage, for work that must not be given up or started over."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pabal.log import LogUnavailable, RecordRefused
from pabal.state.interface import StateUnavailable

logger = logging.getLogger(__name__)
T = TypeVar("T")


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    """Our records are bounded, so a refusal too is an outage: of a topic, or of our rights."""
    pause = 0.05
    while True:
        try:
            return await call()
        except (LogUnavailable, RecordRefused, StateUnavailable) as error:
            logger.warning("waiting for a back end", extra={"cause": str(error)})
        await asyncio.sleep(pause)
        pause = min(pause * 2, 2.0)
