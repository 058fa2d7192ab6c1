"""Kafka's producer, driven from the event loop.

Acknowledgements are collected by a timer rather than a thread: the client takes the GIL anew for
each one, and a thread would wait for a busy loop every time.

Of the appends in one iteration of the event loop, the first goes to the client at once and the rest
together at the end. Passed on one by one, they would make many small requests to Kafka.
"""

import asyncio
import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from pabal.log.interface import AppendFailed, LogBroken, LogUnavailable, Produce, RecordRefused
from pabal.log.kafka.client_log import logger
from pabal.log.kafka.properties import Properties, connect

_BUSY_INTERVAL = 0.001
_SLOW_INTERVAL = 0.05
_IDLE_INTERVAL = 1.0
_CLOSE_TIMEOUT = 5.0
_TOKEN_WAIT = 0.5

_REFUSALS = {
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._INVALID_ARG,
    KafkaError._UNKNOWN_TOPIC,
}


class _Append:
    """The records of one call to `submit`, until Kafka has answered for all of them.

    If one fails, the call still waits for the others, so that it can say which are not stored.
    """

    __slots__ = ("began", "done", "error", "failed", "queued", "records", "unacknowledged")

    def __init__(self, records: Sequence[Produce], done: asyncio.Future[None]) -> None:
        self.records = records
        self.done = done
        self.began = monotonic()
        self.queued = 0
        self.unacknowledged = len(records)
        self.error: Exception | None = None
        self.failed: set[tuple[object, object, object]] = set()

    def acknowledge(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self.error = self.error or _translate(error, message.topic())
            self.failed.add((message.topic(), message.key() or None, message.value() or None))
        self.unacknowledged -= 1
        if not self.unacknowledged:
            self._finish()

    def give_up_the_rest(self, error: Exception) -> None:
        """End without the records that the client has not accepted."""
        self.error = self.error or error
        self.unacknowledged -= len(self.records) - self.queued
        if not self.unacknowledged:
            self._finish()

    def fail(self, error: Exception) -> None:
        """End at once, although records may still be on their way."""
        if not self.done.done():
            self.done.set_exception(error)

    def _finish(self) -> None:
        if isinstance(self.error, AppendFailed):
            self.error.unwritten = [
                record
                for record in self.records[: self.queued]
                if (record.topic, record.key or None, record.value or None) in self.failed
            ] + list(self.records[self.queued :])
        if self.error:
            self.fail(self.error)
        elif not self.done.done():
            self.done.set_result(None)


def _translate(error: KafkaError, topic: str | None) -> Exception:
    if error.fatal() or error.code() == KafkaError._FATAL:
        return LogBroken(f"the Kafka producer has failed: {error.str()}")
    if error.code() in _REFUSALS:
        return RecordRefused(f"Kafka refused a record for {topic}: {error.str()}")
    return LogUnavailable(f"Kafka did not accept a record for {topic}: {error.str()}")


class Appender:
    """Appends records through one producer, in the order of the calls to `submit`.

    With a `time_limit`, an append fails if Kafka has not acknowledged it within so many seconds.
    """

    def __init__(self, properties: Properties, time_limit: float | None) -> None:
        self._properties = properties
        self._time_limit = math.inf if time_limit is None else time_limit
        self._producer: Producer | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._broken: str | None = None
        self._open: list[_Append] = []
        self._waiting: deque[_Append] = deque()  # for the turn to end, the client, or room in it
        self._is_gathering = False
        self._timer: asyncio.TimerHandle | None = None
        self._last_progress = 0.0

    def connect(self) -> None:
        """Start to create the producer, if that has not been done. Raises `LogBroken`."""
        if self._broken is not None:
            raise LogBroken(self._broken)
        if self._connecting is None:
            self._connecting = asyncio.create_task(self._create_producer())

    def submit(self, records: Sequence[Produce]) -> asyncio.Future[None]:
        """Queue records behind all earlier ones. The future ends when all are acknowledged."""
        self.connect()
        loop = asyncio.get_running_loop()
        append = _Append(records, loop.create_future())
        self._waiting.append(append)
        if not self._is_gathering:
            self._pass_to_producer()
            self._is_gathering = True
            loop.call_soon(self._end_turn)
        if not self._open:
            self._last_progress = append.began
            self._collect_in(_BUSY_INTERVAL)
        self._open.append(append)
        return append.done

    async def close(self) -> None:
        """Wait a few seconds for the appends under way, fail the rest, and close the producer."""
        if waiting := [append.done for append in self._open]:
            await asyncio.wait(waiting, timeout=_CLOSE_TIMEOUT)
        self._break("the log is closed")
        if self._connecting is not None:
            await asyncio.wait([self._connecting])
        producer, self._producer = self._producer, None
        if producer is not None:
            await asyncio.to_thread(_discard, producer)

    async def _create_producer(self) -> None:
        # On a thread, because the constructor reads certificates and waits for an OAuth token.
        while self._producer is None and self._broken is None:
            try:
                create = partial(connect, Producer, self._properties, _TOKEN_WAIT)
                self._producer = await asyncio.to_thread(create)
            except LogUnavailable:
                continue
            except Exception as error:
                self._break(f"the Kafka producer cannot be created: {error}")
        if self._broken is None:
            self._collect_in(0)

    def _end_turn(self) -> None:
        self._is_gathering = False
        self._pass_to_producer()

    def _pass_to_producer(self) -> None:
        if (producer := self._producer) is not None:
            while self._waiting and _enqueue(producer, self._waiting[0]):
                self._waiting.popleft()

    def _collect_in(self, delay: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, self._collect)

    def _collect(self) -> None:
        """Deliver acknowledgements, fail overdue appends, and set the timer for the next time."""
        try:
            if self._producer is not None and self._producer.poll(0):
                self._last_progress = monotonic()
        except Exception as error:
            logger.exception("The Kafka producer has failed for good")
            self._break(f"the Kafka producer has failed: {error}")
            return
        self._fail_overdue()
        self._pass_to_producer()
        self._open = [append for append in self._open if not append.done.done()]
        while self._waiting and self._waiting[0].done.done():
            self._waiting.popleft()
        # The longer Kafka has been silent, the less often it is worth looking.
        delay = min(max((monotonic() - self._last_progress) / 8, _BUSY_INTERVAL), _SLOW_INTERVAL)
        self._collect_in(delay if self._open else _IDLE_INTERVAL)

    def _fail_overdue(self) -> None:
        """Fail the appends past their time limit. One sweep costs far less than a timer each."""
        cutoff = monotonic() - self._time_limit
        for append in self._open:
            if append.began > cutoff:
                break
            append.fail(LogUnavailable(f"Kafka did not acknowledge within {self._time_limit:g} s"))

    def _break(self, reason: str) -> None:
        self._broken = self._broken or reason
        if self._timer is not None:
            self._timer.cancel()
        for append in self._open:
            append.fail(LogBroken(reason))
        self._open.clear()
        self._waiting.clear()


def _enqueue(producer: Producer, append: _Append) -> bool:
    """Hand the rest of an append to the client. False if its queue is full."""
    if append.done.done():
        return True
    produce, acknowledge = producer.produce, append.acknowledge
    try:
        for record in append.records[append.queued :]:
            if record.headers is None:
                produce(record.topic, record.value, record.key, -1, acknowledge)
            else:
                headers: Any = record.headers
                produce(record.topic, record.value, record.key, -1, acknowledge, headers=headers)
            append.queued += 1
    except BufferError:
        return False
    except KafkaException as failure:
        append.give_up_the_rest(_translate(failure.args[0], record.topic))
    except Exception as error:  # Left at the head of the queue, it would stop all the others.
        append.give_up_the_rest(RecordRefused(f"not a valid record: {error}"))
    return True


def _discard(producer: Producer) -> None:
    # Closing flushes, and would wait for ever for records that nobody waits for any more.
    with suppress(KafkaException):
        producer.purge()
        if hasattr(producer, "close"):  # Older clients close when they are garbage collected.
            producer.close()
