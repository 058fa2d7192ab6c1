"""Decides what happens to records after an attempt: done, retried, dead-lettered or parked."""

import asyncio
import logging
import random
import traceback
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from time import monotonic
from typing import Any

from pabal.consumer.bisection import Bisection
from pabal.consumer.calls import DecodeFailed, KeyFunctionFailed, is_outage
from pabal.consumer.errors import BatchFailure, BrakeTripped, Reject, RetryAfter, RetryUncounted
from pabal.consumer.options import Brake, ConsumerOptions, Retry
from pabal.consumer.record import Record, dead_letter, dead_letter_stub, log_fields
from pabal.consumer.results import as_produce
from pabal.consumer.scheduler import Scheduler
from pabal.consumer.throttled_log import ThrottledLogger
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work_queue import PARK
from pabal.log import Log, LogBroken, LogUnavailable, Produce, RecordRefused

Records = Sequence[TrackedRecord]
Failures = Mapping[Record[Any], BaseException]
DueTimes = dict[TrackedRecord, float]

_APPEND_RETRY = Retry(first_delay=0.1, max_delay=5)


class OutcomeResolver:
    """Applies the retry, dead-letter and brake options to the result of each attempt."""

    def __init__(
        self, options: ConsumerOptions, scheduler: Scheduler, log: Log, throttled: ThrottledLogger
    ) -> None:
        self.failures = 0
        self.dead_letters = 0
        self._options = options
        self._scheduler = scheduler
        self._log = log
        self._logger = throttled
        self._dead_lettering = 0  # attempts that are writing dead letters
        self._credit = 0  # successes less dead letters, for the brake
        self._successes_counted = 0
        self._bisections: defaultdict[str, Bisection] = defaultdict(Bisection)  # by topic

    async def resolve(
        self, batch: Records, started: float, result: object, error: BaseException | None
    ) -> DueTimes:
        """Produce the attempt's output and dead letters. Returns when unfinished records are due.

        Raises `BrakeTripped`, `LogBroken` or `SystemExit` when the consumer must stop.
        """
        failed: Failures = {}
        if isinstance(error, BatchFailure):
            failed, result, error = error.failed, error.produce, None
            if not failed.keys() <= set(batch):
                error = ValueError("BatchFailure names something that is not a record of its batch")
        if error is None and result is not None:
            error = await self._produce(result)
        if self._options.batch is not None:
            has_succeeded = error is None and len(failed) < len(batch)
            self._bisections[batch[0].topic].ended(batch, started, has_succeeded=has_succeeded)
        if error is not None:
            failed = self._fail_together(batch, error)
        if not failed:
            return {}
        for failure in failed.values():
            _raise_if_fatal(failure)
        return await self._decide(batch, failed)

    async def _produce(self, result: object) -> Exception | None:
        try:
            records = as_produce(result)
        except Exception as error:
            return error
        try:
            if records:
                await self._append(records)
        except RecordRefused as error:
            return error
        return None

    async def _append(self, records: list[Produce]) -> None:
        """Append records, retrying through an outage so that the handler need not run again."""
        attempt = 0
        while True:
            try:
                return await self._log.append(records)
            except LogUnavailable as error:
                self._logger.log(logging.WARNING, "The log is unavailable; retrying", {}, error)
            attempt += 1
            await asyncio.sleep(_APPEND_RETRY.delay(attempt, random.random()))

    def _fail_together(self, batch: Records, error: BaseException) -> Failures:
        """Fail every record of a batch, and halve their next batches if one may be at fault."""
        if len(batch) > 1 and not isinstance(error, RetryUncounted):
            should_split = isinstance(error, Reject) or (
                not isinstance(error, RetryAfter)
                and self._bisections[batch[0].topic].should_split(batch, error, monotonic())
            )
            for record in batch:
                if not self._options.retry.allows_after(record.attempt + 1):
                    record.batch_limit = 1
                elif should_split:
                    record.batch_limit = (len(batch) + 1) // 2
            if isinstance(error, Reject):
                error = RetryUncounted()
        return dict.fromkeys(batch, error)

    async def _decide(self, batch: Records, failed: Failures) -> DueTimes:
        again: DueTimes = {}
        held: set[Hashable] = set()  # keys with an unfinished record earlier in the batch
        now, jitter = monotonic(), random.random()  # shared, so that a batch stays together
        for record in batch:
            error = failed.get(record)
            if isinstance(error, RetryUncounted) or record.ordering_key in held:
                # A record is never given up ahead of its key, so it keeps its last attempt.
                if error is None or isinstance(error, RetryUncounted) or self._is_last(record):
                    record.attempt -= 1
                again[record] = now
            elif error is None:
                continue
            elif (delay := self._delay(record, error, jitter)) is not None:
                again[record] = now + delay
            elif not await self._dead_letter(record, _cause(error)):
                again[record] = PARK
            if record in again and record.ordering_key is not None:
                held.add(record.ordering_key)
        self.dead_letters += len(failed.keys() - again.keys())
        return again

    def _is_last(self, record: TrackedRecord) -> bool:
        return not self._options.retry.allows_after(record.attempt)

    def _delay(self, record: TrackedRecord, error: BaseException, jitter: float) -> float | None:
        """Return the seconds until the record's next attempt, or None to give it up."""
        permanent = isinstance(error, Reject | KeyFunctionFailed)
        if isinstance(error, DecodeFailed) and error.__cause__ is not None:
            error = error.__cause__
            is_malformed = self._options.dead_letters is not None and not is_outage(error)
            permanent = is_malformed or isinstance(error, Reject)
        if isinstance(error, RetryAfter):
            return None if self._is_last(record) else error.seconds
        self.failures += 1
        if not isinstance(error, Reject):
            self._logger.log(logging.WARNING, "An attempt failed", log_fields(record), error)
        if permanent or self._is_last(record):
            return None
        return self._options.retry.delay(record.attempt, jitter)

    async def _dead_letter(self, record: TrackedRecord, cause: str) -> bool:
        """Write a record to the dead-letter topic. Returns False if it must be parked instead."""
        fields = log_fields(record)
        if (topic := self._options.dead_letters) is None:
            message = "A record was given up and no dead-letter topic is set; it is parked"
            self._logger.log(logging.ERROR, message, fields)
            return False
        if self._options.brake is not None:
            self._check_brake(self._options.brake, cause)
        self._dead_lettering += 1
        try:
            await self._append_dead_letter(record, topic, cause)
        except RecordRefused as error:
            message = "The log refused a dead letter; its record is parked"
            self._logger.log(logging.ERROR, message, fields, error)
            return False
        finally:
            self._dead_lettering -= 1
        self._logger.log(logging.WARNING, "A record went to the dead letters", fields)
        return True

    async def _append_dead_letter(self, record: TrackedRecord, topic: str, cause: str) -> None:
        try:
            await self._append([dead_letter(record, topic, cause)])
        except RecordRefused:
            if not self._options.dead_letter_stubs:
                raise
            await self._append([dead_letter_stub(record, topic, cause)])

    def _check_brake(self, brake: Brake, cause: str) -> None:
        successes = self._scheduler.done - self.dead_letters
        earned, self._successes_counted = successes - self._successes_counted, successes
        self._credit = min(self._credit + earned, brake.memory) - 1
        # Failures tend to be quicker than successes, so attempts under way get the benefit.
        undecided = self._scheduler.running - self._dead_lettering - 1
        if self._credit + undecided < -brake.after:
            raise BrakeTripped(
                f"most records were going to the dead letters; the last cause was {cause}"
            )


def _raise_if_fatal(error: BaseException) -> None:
    """Re-raise a handler's `SystemExit` or `LogBroken`, also from inside an exception group."""
    if isinstance(error, LogBroken | SystemExit):
        raise error
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            _raise_if_fatal(member)


def _cause(error: BaseException) -> str:
    if isinstance(error, DecodeFailed | KeyFunctionFailed) and error.__cause__ is not None:
        stage = "undecodable" if isinstance(error, DecodeFailed) else "no ordering key"
        return f"{stage}: {_cause(error.__cause__)}"
    if isinstance(error, Reject):
        return str(error.reason)
    return "".join(traceback.format_exception_only(error)).strip()
