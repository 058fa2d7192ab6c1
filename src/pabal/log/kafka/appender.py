"""Kafka's producer, driven from the event loop.

Acknowledgements are collected by a timer rather than a thread: the client takes the GIL anew for
each one, and a thread would wait for a busy loop every time.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from pabal.log.interface import LogBroken, LogUnavailable, Produce, RecordRefused
from pabal.log.kafka.client_log import logger
from pabal.log.kafka.properties import Properties, connect

_BUSY_INTERVAL = 0.001
_SLOW_INTERVAL = 0.05
_IDLE_INTERVAL = 1.0
_CLOSE_TIMEOUT = 5.0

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
    """One call's records, on their way."""

    __slots__ = ("done", "queued", "records", "unacknowledged")

    def __init__(self, records: Sequence[Produce], done: asyncio.Future[None]) -> None:
        self.records = records
        self.done = done
        self.queued = 0
        self.unacknowledged = len(records)

    def acknowledge(self, error: KafkaError | None, message: object) -> None:
        if error is not None:
            self.fail(_translate(error))
            return
        self.unacknowledged -= 1
        if not self.unacknowledged and not self.done.done():
            self.done.set_result(None)

    def fail(self, error: Exception) -> None:
        if not self.done.done():
            self.done.set_exception(error)


def _translate(error: KafkaError) -> Exception:
    if error.fatal() or error.code() == KafkaError._FATAL:
        return LogBroken(f"the Kafka producer has failed: {error.str()}")
    if error.code() in _REFUSALS:
        return RecordRefused(f"Kafka refused a record: {error.str()}")
    return LogUnavailable(f"Kafka did not take a record: {error.str()}")


class Appender:
    def __init__(self, properties: Properties) -> None:
        self._properties = properties
        self._producer: Producer | None = None
        self._broken: str | None = None
        self._open: list[_Append] = []
        self._overflow: deque[_Append] = deque()  # in order, while the client's queue is full
        self._timer: asyncio.TimerHandle | None = None
        self._last_progress = 0.0

    def connect(self) -> Producer:
        """Raises `LogBroken`. Calling it early spares the first append the handshakes."""
        if self._broken is not None:
            raise LogBroken(self._broken)
        if self._producer is None:
            self._producer = connect(Producer, self._properties)
            self._collect_in(_BUSY_INTERVAL, self._producer)
        return self._producer

    def submit(self, records: Sequence[Produce]) -> asyncio.Future[None]:
        """Queue records behind all earlier ones. The future ends when all are acknowledged."""
        producer = self.connect()
        append = _Append(records, asyncio.get_running_loop().create_future())
        if self._overflow or not _enqueue(producer, append):
            self._overflow.append(append)
        if not self._open:
            self._last_progress = monotonic()
            self._collect_in(_BUSY_INTERVAL, producer)
        self._open.append(append)
        return append.done

    async def close(self) -> None:
        if waiting := [append.done for append in self._open]:
            await asyncio.wait(waiting, timeout=_CLOSE_TIMEOUT)
        self._break("the log is closed")
        producer, self._producer = self._producer, None
        if producer is not None:
            await asyncio.to_thread(_discard, producer)

    def _collect_in(self, delay: float, producer: Producer) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, self._collect, producer)

    def _collect(self, producer: Producer) -> None:
        try:
            if producer.poll(0):
                self._last_progress = monotonic()
        except Exception as error:
            logger.exception("The Kafka producer has failed for good")
            self._break(f"the Kafka producer has failed: {error}")
            return
        while self._overflow and _enqueue(producer, self._overflow[0]):
            self._overflow.popleft()
        self._open = [append for append in self._open if not append.done.done()]
        # The longer Kafka has been silent, the less a prompt look is worth.
        delay = min(max((monotonic() - self._last_progress) / 8, _BUSY_INTERVAL), _SLOW_INTERVAL)
        self._collect_in(delay if self._open else _IDLE_INTERVAL, producer)

    def _break(self, reason: str) -> None:
        self._broken = self._broken or reason
        if self._timer is not None:
            self._timer.cancel()
        for append in self._open:
            append.fail(LogBroken(reason))
        self._open.clear()
        self._overflow.clear()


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
        append.fail(_translate(failure.args[0]))
    except (TypeError, ValueError) as error:
        append.fail(RecordRefused(f"not a valid record: {error}"))
    return True


def _discard(producer: Producer) -> None:
    # Closing flushes, and would wait for ever for records that nobody waits for any more.
    with suppress(KafkaException):
        producer.purge()
        producer.close()
