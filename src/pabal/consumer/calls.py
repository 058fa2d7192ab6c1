"""Calling the user's code: the decoder, the key function and the handler."""

import asyncio
import inspect
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from confluent_kafka.serialization import Deserializer, MessageField, SerializationContext

from pabal.consumer.errors import RetryAfter, RetryUncounted
from pabal.consumer.options import ConsumerOptions
from pabal.consumer.processes import HandlerProcesses, require_picklable
from pabal.consumer.subscription import ByTopic
from pabal.consumer.threads import HandlerThreads
from pabal.consumer.tracked_record import UNKNOWN_TENANT, Part, TrackedRecord

Call = Callable[[Any], Awaitable[Any]]

_WHOLE_PARTITION = object()


class DecodeFailed(Exception):
    """The decoder raised an exception, which is this one's `__cause__`."""


class KeyFunctionFailed(Exception):
    """A record's ordering key could not be computed. The reason is this exception's `__cause__`."""


class KeysUnavailable(Exception):
    """Ordering keys cannot be computed for now. The reason is this exception's `__cause__`."""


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


def check_functions(options: ConsumerOptions) -> None:
    """Raise TypeError if a handler, decoder or key function is of a kind that cannot be run."""
    keys: ByTopic[Any] = options.key or ByTopic({})
    for name, functions in (
        ("handler", options.handler),
        ("decode", options.decode),
        ("key", keys),
    ):
        for function in functions.values or ([None] if name == "handler" else []):
            if not callable(function):
                raise TypeError(f"{name} must be a Callable, not {type(function).__name__}")
    if any(map(is_async, [*options.decode.values, *keys.values])):
        raise TypeError("decode and key must not be async: await in the handler instead")
    for handler in options.handler.values:
        if options.processes is not None and is_async(handler):
            raise TypeError("processes= runs plain functions, and this handler is async")
        if options.processes is not None:
            require_picklable(handler)


class HandlerCaller:
    """Provides `attempt`, which decodes a record or a batch and calls its topic's handler on it."""

    def __init__(self, options: ConsumerOptions, fail: Callable[[BaseException], None]) -> None:
        self._options = options
        self._threads = HandlerThreads()
        self._processes: HandlerProcesses | None = None
        if options.processes is not None:
            count, limit = options.processes, options.time_limit
            self._processes = HandlerProcesses(options.handler, count, limit, fail)
        self._topics: dict[str, _TopicCaller] = {}
        varies = any(
            each and each.entries for each in (options.handler, options.decode, options.key)
        )
        self.attempt: Call = self._attempt_by_topic if varies else self._caller_for("").attempt

    def close(self) -> list[asyncio.Task[None]]:
        """Let go of the threads and processes, and return the tasks to wait for."""
        self._threads.close()
        return [] if self._processes is None else self._processes.close()

    def set_ordering_keys(self, records: list[TrackedRecord]) -> list[TrackedRecord]:
        """Set the ordering keys and tenants of one partition's records.

        Returns the tombstones that the key functions cannot place; see `tombstones`. Raises
        `KeysUnavailable` in an outage, and may then be called again with the same records.
        """
        return self._caller_for(records[0].topic).set_ordering_keys(records) if records else []

    def _attempt_by_topic(self, job: Any) -> Awaitable[Any]:
        return self._caller_for((job[0] if type(job) is list else job).topic).attempt(job)

    def _caller_for(self, topic: str) -> "_TopicCaller":
        if topic not in self._topics:
            handle = self._options.handler.get(topic)
            assert handle is not None
            if self._processes is not None:
                handle = self._processes.call
            elif not is_async(handle):
                handle = partial(self._threads.call, handle)
            self._topics[topic] = _TopicCaller(self._options, topic, handle)
        return self._topics[topic]


class _TopicCaller:
    """Calls the functions of one topic."""

    def __init__(self, options: ConsumerOptions, topic: str, handle: Call) -> None:
        self._options = options
        self._handle = handle
        self._decoder = options.decode.get(topic)
        self._key = None if options.key is None else options.key.get(topic)
        self._wants_context = isinstance(self._decoder, Deserializer)
        self._has_key_functions = self._key is not None or options.fairness is not None
        self._prepare = self._prepare_keyed if self._has_key_functions else self._decode
        self.attempt = handle
        if self._decoder is not None or self._has_key_functions:
            self.attempt = self._attempt_one if options.batch is None else self._attempt_batch

    def set_ordering_keys(self, records: list[TrackedRecord]) -> list[TrackedRecord]:
        key, fairness, ordering = self._key, self._options.fairness, self._options.ordering
        if ordering != "key":
            order = _WHOLE_PARTITION if ordering == "partition" else None
            for record in records:
                record.ordering_key = order
        if not self._has_key_functions:
            return []
        tombstones = []
        for record in records:
            try:
                self._decode(record)
                if key is not None:
                    record.ordering_key = key(record)
                    hash(record.ordering_key)
                    if record.ordering_key is None and record.message.value() is None:
                        raise LookupError("a tombstone with no ordering key keeps its Kafka key's")
                if fairness is not None:
                    record.tenant = fairness.key(record)
                    hash(record.tenant)
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                if record.message.value() is None:
                    record.tenant, record.ordering_key = UNKNOWN_TENANT, None
                    tombstones.append(record)
                    continue
                cause = error.__cause__ if type(error) is DecodeFailed else error
                if is_outage(error) or isinstance(cause, RetryAfter):
                    raise KeysUnavailable from cause
                record.tenant = None
                record.ordering_key = failure = KeyFunctionFailed()
                failure.__cause__ = cause
        return tombstones if ordering == "key" else []

    def _decode(self, record: TrackedRecord) -> None:
        decode, raw = self._decoder, record.message.value()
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
        if record.attempt > 1 and type(record) is not Part:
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
            raise RetryUncounted
        return self._handle(batch)
