"""Retries calls to a back end through an outage, for work that must not be abandoned."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from pabal.consumer import BatchFailure, Record
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.state.interface import StateUnavailable
from pabal.log import Log, LogUnavailable, Produce, RecordRefused
from pabal.log.backoff import exponential_backoff

logger = logging.getLogger(__name__)
T = TypeVar("T")
BatchHandler = Callable[[Sequence[Record[Any]]], Awaitable[T]]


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


def keeping_batches_whole(handler: BatchHandler[T]) -> BatchHandler[T]:
    """A failed batch is retried in halves, so an outage would leave a backlog of single records."""

    async def handle(records: Sequence[Record[Any]]) -> T:
        try:
            return await handler(records)
        except StoreUnavailable as error:
            if error.is_unreachable:
                raise BatchFailure(dict.fromkeys(records, error)) from None
            raise

    return handle
