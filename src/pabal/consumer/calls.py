"""Calling the user's code: the decoder, the key function and the handler."""

import asyncio
import inspect
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from confluent_kafka.serialization import Deserializer, MessageField, SerializationContext

from pabal.consumer.options import ConsumerOptions
from pabal.consumer.threads import HandlerThreads
from pabal.consumer.tracked_record import TrackedRecord

Call = Callable[[Any], Awaitable[Any]]

_WHOLE_PARTITION = object()


class DecodeFailed(Exception):
    """The decoder raised an exception, which is this one's `__cause__`."""


class KeyFunctionFailed(Exception):
    """A record's ordering key could not be computed. The reason is this exception's `__cause__`."""


class SplitBatch(Exception):
    """The batch must be retried in smaller parts, and this attempt does not count."""


def is_outage(error: BaseException) -> bool:
    """Whether a decoder failed because its schema registry is unavailable, not on a bad record."""
    if getattr(error, "http_status_code", HTTPStatus.NOT_FOUND) != HTTPStatus.NOT_FOUND:
        return True
    cause = error.__cause__ or error.__context__
    is_network = isinstance(error, ConnectionError | TimeoutError | socket.gaierror)
    return is_network or (cause is not None and is_outage(cause))


def is_async(handler: Callable[..., Any]) -> bool:
    """Whether calling `handler` gives a coroutine. Raises TypeError for a generator function."""
    while isinstance(handler, partial):
        handler = handler.func
    candidates = handler, type(handler).__call__
    if any(inspect.isgeneratorfunction(c) or inspect.isasyncgenfunction(c) for c in candidates):
        raise TypeError("a handler must not be a generator: return a list of Produce instead")
    return any(inspect.iscoroutinefunction(candidate) for candidate in candidates)


class HandlerCaller:
    """Provides `attempt`, which decodes a record or a batch and calls the handler on it."""

    def __init__(self, options: ConsumerOptions) -> None:
        self._options = options
        self._threads = None if is_async(options.handler) else HandlerThreads(options.handler)
        self._handle: Call = options.handler if self._threads is None else self._threads.call
        self._wants_context = isinstance(options.decode, Deserializer)
        self._has_key_functions = options.key is not None or options.fairness is not None
        self._prepare = self._prepare_keyed if self._has_key_functions else self._decode
        self.attempt: Call = self._handle
        if options.decode is not None or self._has_key_functions:
            self.attempt = self._attempt_one if options.batch is None else self._attempt_batch

    def close(self) -> None:
        if self._threads is not None:
            self._threads.close()

    def set_ordering_keys(self, records: list[TrackedRecord]) -> None:
        """Set each record's tenant, and its ordering key where that is not its Kafka key."""
        key, fairness = self._options.key, self._options.fairness
        if self._options.ordering != "key":
            order = _WHOLE_PARTITION if self._options.ordering == "partition" else None
            for record in records:
                record.ordering_key = order
        if not self._has_key_functions:
            return
        for record in records:
            try:
                self._decode(record)
                if key is not None:
                    record.ordering_key = key(record)
                    hash(record.ordering_key)
                if fairness is not None:
                    record.tenant = fairness.key(record)
                    hash(record.tenant)
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                record.tenant = None
                record.ordering_key = failure = KeyFunctionFailed()
                failure.__cause__ = error.__cause__ if type(error) is DecodeFailed else error

    def _decode(self, record: TrackedRecord) -> None:
        decode, raw = self._options.decode, record.message.value()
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
            raise DecodeFailed from error

    def _prepare_keyed(self, record: TrackedRecord) -> None:
        if type(record.ordering_key) is KeyFunctionFailed:
            raise record.ordering_key
        # A retry decodes again, since the last attempt may have changed the value.
        if record.attempt > 1:
            self._decode(record)

    def _attempt_one(self, record: TrackedRecord) -> Awaitable[Any]:
        self._prepare(record)
        return self._handle(record)

    def _attempt_batch(self, batch: list[TrackedRecord]) -> Awaitable[Any]:
        all_prepared = True
        for record in batch:
            try:
                self._prepare(record)
            except (DecodeFailed, KeyFunctionFailed):
                if len(batch) == 1:
                    raise
                record.batch_limit, all_prepared = 1, False
        if not all_prepared:
            raise SplitBatch
        return self._handle(batch)
