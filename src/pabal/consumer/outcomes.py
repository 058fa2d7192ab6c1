"""What becomes of records after an attempt: done, retried, dead-lettered or parked."""

import asyncio
import logging
import random
import traceback
from collections.abc import Hashable, Iterator, Mapping, Sequence
from time import monotonic
from typing import Any

from pabal.consumer.calls import Regroup, Undecodable, Unkeyable, is_outage
from pabal.consumer.errors import BatchFailure, BrakeTripped, Reject, RetryAfter
from pabal.consumer.options import Brake, Options, Retry
from pabal.consumer.record import Record, dead_letter, dead_letter_stub, whereabouts
from pabal.consumer.scheduler import Schedule
from pabal.consumer.throttled_log import Reporter
from pabal.consumer.work import PARK
from pabal.log import Log, LogBroken, LogUnavailable, Produce, RecordRefused

Records = Sequence[Record[Any]]
Failures = Mapping[Record[Any], BaseException]
DueTimes = dict[Record[Any], float]

_APPEND_RETRY = Retry(first_delay=0.1, max_delay=5)


class Outcomes:
    def __init__(self, options: Options, schedule: Schedule, log: Log, reporter: Reporter) -> None:
        self.failures = 0
        self.dead_letters = 0
        self._options = options
        self._schedule = schedule
        self._log = log
        self._reporter = reporter
        self._burying = 0  # attempts that are writing dead letters
        self._credit = 0  # successes less dead letters, for the brake
        self._successes_counted = 0

    async def resolve(
        self, batch: Records, result: object, error: BaseException | None
    ) -> DueTimes:
        """Append what the attempt calls for, and say when each unfinished record is due again.

        Raises `BrakeTripped` or `LogBroken` when the consumer must stop.
        """
        failed: Failures = {}
        if isinstance(error, BatchFailure):
            failed, result, error = error.failed, error.produce, None
            if not failed.keys() <= set(batch):
                error = ValueError("BatchFailure names something that is not a record of its batch")
        if error is None and result is not None:
            error = await self._produce(result)
        if error is not None:
            failed = self._fail_together(batch, error)
        if not failed:
            return {}
        for failure in failed.values():
            _raise_if_log_broken(failure)
        return await self._decide(batch, failed)

    async def _produce(self, result: object) -> Exception | None:
        try:
            records = _as_produce(result)
        except Exception as error:
            return error
        try:
            if records:
                await self._append(records)
        except RecordRefused as error:
            return error
        return None

    async def _append(self, records: list[Produce]) -> None:
        """Outlasts an outage without running the handler again."""
        attempt = 0
        while True:
            try:
                return await self._log.append(records)
            except LogUnavailable as error:
                self._reporter.log(logging.WARNING, "The log is away; trying again", {}, error)
            attempt += 1
            await asyncio.sleep(_APPEND_RETRY.delay(attempt, random.random()))

    def _fail_together(self, batch: Records, error: BaseException) -> Failures:
        """Nobody knows which record is at fault, so the next batches are smaller."""
        if len(batch) > 1 and not isinstance(error, Regroup):
            for record in batch:
                if not self._options.retry.allows_after(record.attempt + 1):
                    record._batch_limit = 1
                elif not isinstance(error, RetryAfter):
                    record._batch_limit = (len(batch) + 1) // 2
            if isinstance(error, Reject):
                error = Regroup()
        return dict.fromkeys(batch, error)

    async def _decide(self, batch: Records, failed: Failures) -> DueTimes:
        again: DueTimes = {}
        held: set[Hashable] = set()  # keys with an unfinished record earlier in the batch
        now, chance = monotonic(), random.random()  # shared, so that a batch stays together
        for record in batch:
            error = failed.get(record)
            if isinstance(error, Regroup) or record._order in held:
                # A record is never given up ahead of its key, so it keeps its last attempt.
                if error is None or isinstance(error, Regroup) or self._is_last(record):
                    record.attempt -= 1
                again[record] = now
            elif error is None:
                continue
            elif (delay := self._delay(record, error, chance)) is not None:
                again[record] = now + delay
            elif not await self._bury(record, _cause(error)):
                again[record] = PARK
            if record in again and record._order is not None:
                held.add(record._order)
        self.dead_letters += len(failed.keys() - again.keys())
        return again

    def _is_last(self, record: Record[Any]) -> bool:
        return not self._options.retry.allows_after(record.attempt)

    def _delay(self, record: Record[Any], error: BaseException, chance: float) -> float | None:
        """Seconds until the next attempt, or None to give the record up."""
        hopeless = isinstance(error, Reject | Unkeyable)
        if isinstance(error, Undecodable) and error.__cause__ is not None:
            error = error.__cause__
            is_junk = self._options.dead_letters is not None and not is_outage(error)
            hopeless = is_junk or isinstance(error, Reject)
        if isinstance(error, RetryAfter):
            return None if self._is_last(record) else error.seconds
        self.failures += 1
        if not isinstance(error, Reject):
            self._reporter.log(logging.WARNING, "An attempt failed", whereabouts(record), error)
        if hopeless or self._is_last(record):
            return None
        return self._options.retry.delay(record.attempt, chance)

    async def _bury(self, record: Record[Any], cause: str) -> bool:
        """Whether the record is now in the dead letters. If not, it must be parked."""
        facts = whereabouts(record)
        if (topic := self._options.dead_letters) is None:
            sentence = "A record was given up and there are no dead letters; it is parked"
            self._reporter.log(logging.ERROR, sentence, facts)
            return False
        if self._options.brake is not None:
            self._check_brake(self._options.brake, cause)
        self._burying += 1
        try:
            await self._append_dead_letter(record, topic, cause)
        except RecordRefused as error:
            sentence = "The log refused a dead letter; its record is parked"
            self._reporter.log(logging.ERROR, sentence, facts, error)
            return False
        finally:
            self._burying -= 1
        self._reporter.log(logging.WARNING, "A record went to the dead letters", facts)
        return True

    async def _append_dead_letter(self, record: Record[Any], topic: str, cause: str) -> None:
        try:
            await self._append([dead_letter(record, topic, cause)])
        except RecordRefused:
            if not self._options.dead_letter_stubs:
                raise
            await self._append([dead_letter_stub(record, topic, cause)])

    def _check_brake(self, brake: Brake, cause: str) -> None:
        successes = self._schedule.done - self.dead_letters
        earned, self._successes_counted = successes - self._successes_counted, successes
        self._credit = min(self._credit + earned, brake.memory) - 1
        # Failures tend to be quicker than successes, so attempts under way get the benefit.
        undecided = self._schedule.running - self._burying - 1
        if self._credit + undecided < -brake.after:
            raise BrakeTripped(
                f"most records were going to the dead letters; the last cause was {cause}"
            )


def _raise_if_log_broken(error: BaseException) -> None:
    """A handler may append by itself, perhaps in a task group. No retry would mend this."""
    if isinstance(error, LogBroken):
        raise error
    if isinstance(error, BaseExceptionGroup):
        for member in error.exceptions:
            _raise_if_log_broken(member)


def _as_produce(result: object) -> list[Produce]:
    """The records in what a handler returned. A result with none in it means nothing."""
    if isinstance(result, Produce):
        return [result]
    # Naming `list` first spares the usual case the slow check against an abstract class.
    if not isinstance(result, (list, Sequence, Iterator)) or isinstance(result, (str, bytes)):
        return []
    records, others = [], []
    for item in result:
        if isinstance(item, Produce):
            records.append(item)
        elif item is not None:
            others.append(item)
    if others and (records or any(map(_as_produce, others))):
        raise TypeError("a handler must return one Produce or a flat list of nothing else")
    return records


def _cause(error: BaseException) -> str:
    if isinstance(error, Undecodable | Unkeyable) and error.__cause__ is not None:
        stage = "undecodable" if isinstance(error, Undecodable) else "no ordering key"
        return f"{stage}: {_cause(error.__cause__)}"
    if isinstance(error, Reject):
        return str(error.reason)
    return "".join(traceback.format_exception_only(error)).strip()
