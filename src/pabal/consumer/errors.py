"""Exceptions that a handler raises to retry or reject records, and those of the consumer."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from pabal.consumer.record import Record
from pabal.log import Produce


class RetryAfter(Exception):
    """Run this record again after `seconds`. It keeps its place in its key and holds no worker.

    It counts as an attempt, but is not logged as a failure.
    """

    def __init__(self, seconds: float) -> None:
        if not math.isfinite(seconds):
            raise ValueError(f"RetryAfter needs a finite number of seconds, not {seconds}")
        super().__init__(seconds)
        self.seconds = seconds


class Reject(Exception):
    """Give this record up without further attempts: to the dead letters, or else it is parked.

    Raised for a whole batch, it has the batch split until the records at fault are alone.
    """

    def __init__(self, reason: str = "rejected") -> None:
        super().__init__(reason)
        self.reason = reason


class BatchFailure(Exception):
    """Some records of a batch failed, and the others are done.

    `failed` lists the records, or maps each to its own exception, which may be `RetryAfter` or
    `Reject`. Records that follow a retried one in its key run again after it. `produce` is what
    the handler would have returned for the records that are done.
    """

    def __init__(
        self,
        failed: Mapping[Record[Any], BaseException] | Iterable[Record[Any]],
        produce: Iterable[Produce] = (),
    ) -> None:
        super().__init__("the handler reported this record of its batch as failed")
        self.failed: Mapping[Record[Any], BaseException] = (
            failed if isinstance(failed, Mapping) else dict.fromkeys(failed, self)
        )
        self.produce = list(produce)


class TimeLimitExceeded(TimeoutError):
    """The failure recorded for an attempt that was cancelled at its time limit."""


class WorkerDied(Exception):
    """The failure recorded for an attempt whose process ended, as by a crash or for lack of memory.

    `run` raises it if the worker processes cannot start at all.
    """


class RetryUncounted(Exception):
    """Internal: the attempt does not count, and its records may run again at once."""


class BrakeTripped(Exception):
    """Raised by `run` when most records were going to the dead letters. The rest stay unread."""
