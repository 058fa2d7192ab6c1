"""Turns what Kafka's consumer returns into runs of messages that are safe to hand on."""

import gc
from collections.abc import Callable
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, Message

from pabal.log.interface import Fetched, LogBroken, Partition, StoredMessage
from pabal.log.kafka.client_log import warn

# After these the client steps over records that it could not read, or reads no more.
_UNREADABLE = {
    KafkaError._AUTO_OFFSET_RESET,
    KafkaError._BAD_COMPRESSION,
    KafkaError._BAD_MSG,
    KafkaError._FATAL,
    KafkaError._NOT_IMPLEMENTED,
}

# With a plain call, Python may not notice the error that the client leaves set until later.
_parse_headers = partial(Message.headers)


def split_batch(messages: list[Any], on_error: Callable[[Any], None]) -> list[Fetched]:
    """Cut a batch into runs of one partition with rising offsets.

    The end of a partition becomes a run with no messages. Other errors go to `on_error`.
    """
    runs: list[tuple[Partition, list[Any], int | None]] = []
    topic = number = None
    last = 0
    for message in messages:
        offset = message.offset()
        if message.error() is not None:
            topic = None
            if message.error().code() == KafkaError._PARTITION_EOF:
                runs.append((Partition(message.topic(), message.partition()), [], offset))
            else:
                on_error(message)
            continue
        if message.partition() != number or message.topic() != topic or offset <= last:
            topic, number = message.topic(), message.partition()
            run: list[Any] = []
            runs.append((Partition(topic, number), run, None))
        try:
            _parse_headers(message)
        except SystemError:
            message = _with_valid_header_names(message)
        run.append(message)
        last = offset
    return [
        Fetched(partition, run, run[-1].offset() + 1 if end is None else end)
        for partition, run, end in runs
    ]


def report_error(message: Any) -> None:
    """Log an error that came in place of a message. Raises `LogBroken` if reading cannot go on."""
    error = message.error()
    where = f" ({message.topic()})" if message.topic() else ""
    if error.fatal() or error.code() in _UNREADABLE:
        raise LogBroken(f"the Kafka consumer cannot go on{where}: {error.str()}")
    warn(f"Kafka reported an error while reading{where}", error)


def _with_valid_header_names(message: Any) -> StoredMessage:
    """Replace the header names that are not UTF-8.

    The client fails once on such a name, and then hands out its pair with a null pointer for it.
    Touching that would crash the process; the garbage collector can tell without doing so.
    """
    headers = [
        pair if len(gc.get_referents(pair)) == 2 else ("\N{REPLACEMENT CHARACTER}", pair[1])
        for pair in message.headers()
    ]
    _, timestamp = message.timestamp()
    return StoredMessage(message.offset(), message.key(), message.value(), headers, timestamp)
