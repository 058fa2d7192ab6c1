"""Calling the user's code: the decoder, the key function and the handler."""

import asyncio
import inspect
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from confluent_kafka.serialization import Deserializer, MessageField, SerializationContext

from pabal.consumer.options import Options
from pabal.consumer.record import Record
from pabal.consumer.threads import Threads

Call = Callable[[Any], Awaitable[Any]]

_WHOLE_PARTITION = object()


class Undecodable(Exception):
    """The decoder raised this one's `__cause__`."""


class Unkeyable(Exception):
    """The record has no place in any order: its key could not be worked out, for `__cause__`."""


class Regroup(Exception):
    """The batch is to be formed again in smaller parts, and this attempt does not count."""


def is_outage(error: BaseException) -> bool:
    """Whether a decoder failed for want of its schema registry, rather than for the record."""
    if getattr(error, "http_status_code", HTTPStatus.NOT_FOUND) != HTTPStatus.NOT_FOUND:
        return True
    cause = error.__cause__ or error.__context__
    is_network = isinstance(error, ConnectionError | TimeoutError | socket.gaierror)
    return is_network or (cause is not None and is_outage(cause))


def is_async(handler: Callable[..., Any]) -> bool:
    """Raises TypeError for a generator, whose body would never run."""
    while isinstance(handler, partial):
        handler = handler.func
    candidates = handler, type(handler).__call__
    if any(inspect.isgeneratorfunction(c) or inspect.isasyncgenfunction(c) for c in candidates):
        raise TypeError("a handler must not be a generator: return a list of Produce instead")
    return any(inspect.iscoroutinefunction(candidate) for candidate in candidates)


class Calls:
    """`attempt` takes a record or a batch, and decodes and handles it."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._threads = None if is_async(options.handler) else Threads(options.handler)
        self._handle: Call = options.handler if self._threads is None else self._threads.call
        self._wants_context = isinstance(options.decode, Deserializer)
        self._prepare = self._decode if options.key is None else self._prepare_keyed
        self.attempt: Call = self._handle
        if options.decode is not None or options.key is not None:
            self.attempt = self._attempt_one if options.batch is None else self._attempt_batch

    def close(self) -> None:
        if self._threads is not None:
            self._threads.close()

    def set_order(self, records: list[Record[Any]]) -> None:
        """Say what each record is ordered by, where that is not its Kafka key."""
        if (key := self._options.key) is not None:
            for record in records:
                try:
                    self._decode(record)
                    record._order = key(record)
                    hash(record._order)
                except (Exception, SystemExit, asyncio.CancelledError) as error:
                    record._order = failure = Unkeyable()
                    failure.__cause__ = error.__cause__ if type(error) is Undecodable else error
        elif self._options.ordering != "key":
            order = _WHOLE_PARTITION if self._options.ordering == "partition" else None
            for record in records:
                record._order = order

    def _decode(self, record: Record[Any]) -> None:
        decode, raw = self._options.decode, record._message.value()
        if decode is None or raw is None:
            return
        try:
            if self._wants_context:
                headers: Any = record.headers
                context = SerializationContext(record.topic, MessageField.VALUE, headers)
                record.value = decode(raw, context)
                if inspect.iscoroutine(record.value):
                    record.value.close()
                    raise TypeError("decode must not be async: use the blocking deserializer")
            else:
                record.value = decode(raw)
        except Exception as error:
            raise Undecodable from error

    def _prepare_keyed(self, record: Record[Any]) -> None:
        if type(record._order) is Unkeyable:
            raise record._order
        # A retry decodes again, since the last attempt may have changed the value.
        if record.attempt > 1:
            self._decode(record)

    def _attempt_one(self, record: Record[Any]) -> Awaitable[Any]:
        self._prepare(record)
        return self._handle(record)

    def _attempt_batch(self, batch: list[Record[Any]]) -> Awaitable[Any]:
        sound = True
        for record in batch:
            try:
                self._prepare(record)
            except (Undecodable, Unkeyable):
                if len(batch) == 1:
                    raise
                record._batch_limit, sound = 1, False
        if not sound:
            raise Regroup
        return self._handle(batch)
