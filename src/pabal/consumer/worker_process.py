"""What runs in a worker process, and the messages that it exchanges with the consumer.

A message is a pickle, after its length. The consumer sends the handlers, and then one record or
batch at a time. The worker answers the handlers with an empty message, and each job with a `Reply`.
"""

import ctypes
import multiprocessing
import os
import pickle
import signal
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from inspect import isawaitable
from typing import Any, BinaryIO, cast

from pabal.consumer.errors import BatchFailure, Reject, RetryAfter
from pabal.consumer.record import Record
from pabal.consumer.results import as_produce
from pabal.consumer.subscription import ByTopic
from pabal.log.interface import Partition, Produce

LENGTH = struct.Struct("!Q")


class SharedAttemptState(ctypes.Structure):
    """Shared memory: the state of the running attempt's assignment, and its `see_through` flag."""

    _fields_ = (
        ("valid_until", ctypes.c_double),
        ("open", ctypes.c_bool),
        ("lost", ctypes.c_bool),
        ("shielded", ctypes.c_bool),
    )


class WorkerTraceback(Exception):
    """The text of a traceback in a worker process. It is the cause of the exception raised here."""


@dataclass
class Reply:
    """The outcome of an attempt. Records are named by their place in the batch."""

    produce: list[Produce] = field(default_factory=list)
    notes: list[Any] = field(default_factory=list)  # only of an attempt that failed
    error: BaseException | None = None
    failed: dict[int, BaseException] | None = None  # those of a `BatchFailure`
    traceback: str = ""

    @staticmethod
    def load(content: bytes) -> "Reply":
        return cast(Reply, pickle.loads(content))

    def apply_to(self, records: Sequence[Record[Any]]) -> list[Produce] | None:
        """Return or raise what the handler did, and give the records their notes."""
        for record, note in zip(records, self.notes, strict=False):
            record.note = note
        if self.failed is not None:
            failed = {records[place]: error for place, error in self.failed.items()}
            raise BatchFailure(failed, self.produce)
        if self.error is not None:
            raise self.error from WorkerTraceback(f"\n{self.traceback}")
        return self.produce or None


def frame(content: bytes) -> bytes:
    return LENGTH.pack(len(content)) + content


def main(connection: socket.socket, shared: SharedAttemptState) -> None:
    """Run attempts until the consumer closes the connection."""
    os.setsid()  # a group of its own, so that killing it also ends what a handler has started
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # the consumer drains first, and then ends it
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(ConnectionError), connection, connection.makefile("rb") as incoming:
        if (request := _receive(incoming)) is None:
            return
        handlers: ByTopic[Callable[[Any], Any]] = pickle.loads(request)
        connection.sendall(frame(b""))
        while (request := _receive(incoming)) is not None:
            reply = copy_context().run(_attempt, handlers, request, shared)
            sys.stdout.flush()  # a later kill would lose what is buffered
            connection.sendall(frame(reply))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)


def _receive(incoming: BinaryIO) -> bytes | None:
    header = incoming.read(LENGTH.size)
    return incoming.read(LENGTH.unpack(header)[0]) if header else None


class _SharedAssignment:
    """Stands in for a record's `Assignment` and its `Lease`, and reads their state from memory."""

    def __init__(self, partition: Partition, shared: SharedAttemptState) -> None:
        self.partition = partition
        self.topic = partition.topic
        self.shared = shared

    @property
    def lease(self) -> SharedAttemptState:
        return self.shared

    @property
    def open(self) -> bool:
        return bool(self.shared.open)

    @property
    def lost(self) -> bool:
        return bool(self.shared.lost)


class _WorkerRecord(Record[Any]):
    __slots__ = ()

    def see_through(self) -> None:
        cast(_SharedAssignment, self._assignment).shared.shielded = True


def _attempt(
    handlers: ByTopic[Callable[[Any], Any]], request: bytes, shared: SharedAttemptState
) -> bytes:
    records: list[Record[Any]] = []
    try:
        job = pickle.loads(request)
        records = job.copy() if isinstance(job, list) else [job]
        assignment: Any = _SharedAssignment(records[0]._assignment.partition, shared)
        for record in records:
            record.__class__, record._assignment = _WorkerRecord, assignment
        handler = handlers.get(assignment.topic)
        assert handler is not None
        if isawaitable(result := handler(job)):
            raise TypeError("with processes=, a handler must not return an awaitable")
        return pickle.dumps(Reply(as_produce(result)))
    except BaseException as error:
        reply = _describe_failure(error, records)
    try:
        return pickle.dumps(reply)
    except Exception as error:
        return pickle.dumps(Reply(error=TypeError(f"record.note must be picklable: {error}")))


def _describe_failure(error: BaseException, records: list[Record[Any]]) -> Reply:
    notes = [record.note for record in records]
    if not isinstance(error, BatchFailure):
        text = "".join(traceback.format_exception(error)).rstrip()
        return Reply(notes=notes, error=_portable(error), traceback=text)
    places = {record: place for place, record in enumerate(records)}
    if not error.failed.keys() <= places.keys():
        stranger = ValueError("BatchFailure names something that is not a record of its batch")
        return Reply(notes=notes, error=stranger)
    failed = {
        places[record]: BatchFailure([]) if own is error else _portable(own)
        for record, own in error.failed.items()
    }
    return Reply(error.produce, notes, failed=failed)


def _portable(error: BaseException) -> BaseException:
    """Return `error`, or if pickling would not keep it, one with the same meaning and text."""
    if isinstance(error, RetryAfter):
        return RetryAfter(error.seconds)
    if isinstance(error, Reject):
        return Reject(str(error.reason))
    try:
        if str(pickle.loads(pickle.dumps(error))) == str(error):
            return error
    except Exception:
        pass
    return RuntimeError("".join(traceback.format_exception_only(error)).strip())
