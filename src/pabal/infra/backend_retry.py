"""Retries calls to a back end through an outage, for work that must not be abandoned."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from pabal.infra.state.interface import StateUnavailable
from pabal.log import Log, LogUnavailable, Produce, RecordRefused
from pabal.log.backoff import exponential_backoff

logger = logging.getLogger(__name__)
T = TypeVar("T")


async def retry_until_available(call: Callable[[], Awaitable[T]]) -> T:
    """Repeat `call`, with backoff, until the log and the shared state let it succeed.

    A refused record is retried too. Pabal limits the size of its records, so a refusal means a
    missing topic or missing rights, which an operator can fix.
    """
    attempt = 0
    while True:
        try:
            return await call()
        except (LogUnavailable, RecordRefused, StateUnavailable) as error:
            logger.warning("waiting for a back end", extra={"cause": str(error)})
        attempt += 1
        await asyncio.sleep(exponential_backoff(attempt, first=0.05, longest=2.0))


async def append_until_written(log: Log, records: Sequence[Produce]) -> None:
    """Append the records, repeating only those that the log reports it did not write."""

    async def append() -> None:
        nonlocal records
        try:
            await log.append(records)
        except (LogUnavailable, RecordRefused) as error:
            records = error.unwritten or records
            raise

    await retry_until_available(append)
