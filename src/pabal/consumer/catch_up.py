"""The second reader: fetches the records that backlogs have left in the log (see `backlog`).

It is not a member of the group and commits nothing. It exists only while a backlog needs it, so a
consumer with no stuck or hot key has no second connection. Its blocking reads run on a thread of
their own, and everything else runs on the event loop.
"""

import asyncio
import logging
import threading
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from queue import Empty, SimpleQueue
from time import monotonic
from typing import NamedTuple

from pabal.consumer.calls import KeysUnavailable
from pabal.consumer.throttled_log import ThrottledLogger
from pabal.consumer.tracked_record import TrackedRecord
from pabal.consumer.work import PartitionWork
from pabal.log.backoff import exponential_backoff
from pabal.log.interface import Fetched, Group, LogMessage, Partition

_READ_LIMIT = 5000
_READ_TIMEOUT = 5.0
_READ_STEP = 0.1
_SLICE = 500  # records decoded at once, since a backlog may have room for only a few
_SLICES_A_TURN = 64
_IDLE_WAITS = 0.002, 0.05
_OUTAGE_WAIT = 1.0
_CLOSE_AFTER = 30.0


class _ReadRequest(NamedTuple):
    partition: Partition
    offset: int
    answer: Future[Fetched | None]


class _ReaderThread:
    """Makes the range reader's calls, and closes it when it has been idle for a while."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._requests: SimpleQueue[_ReadRequest | None] = SimpleQueue()
        self._closed = False
        # A daemon, because the client's `close` can hang and takes no timeout.
        self._thread = threading.Thread(target=self._run, name="pabal-catch-up", daemon=True)
        self._thread.start()

    async def read(self, partition: Partition, offset: int) -> Fetched | None:
        """Return the messages from `offset` on, or None if the log does not answer in time."""
        request = _ReadRequest(partition, offset, Future())
        request.answer.set_running_or_notify_cancel()
        self._requests.put(request)
        return await asyncio.wrap_future(request.answer)

    async def close(self) -> None:
        self._closed = True
        self._requests.put(None)
        await asyncio.to_thread(self._thread.join, 10 * _READ_STEP)

    def _run(self) -> None:
        while not self._closed and (request := self._requests.get()):
            try:
                with closing(self._group.open_range_reader()) as reader:
                    while request:
                        deadline, fetched = monotonic() + _READ_TIMEOUT, None
                        while fetched is None and not self._closed and monotonic() < deadline:
                            fetched = reader.read(*request[:2], _READ_LIMIT, _READ_STEP)
                        request.answer.set_result(fetched)
                        request = self._requests.get(timeout=_CLOSE_AFTER)
            except Empty:
                pass
            except Exception as error:
                if request and not request.answer.done():
                    request.answer.set_exception(error)


class _FetchedRange(NamedTuple):
    """The last read, kept because backlogs often use only part of it at a time."""

    work: PartitionWork
    offsets: range
    messages: Sequence[LogMessage]


class CatchUp:
    """Reloads backlogs as they get room, sweeping each partition from its lowest backlog upwards.

    `set_keys` works out records' ordering keys and tenants. `reloaded` is called after each step.
    """

    def __init__(
        self,
        group: Group,
        works: Mapping[Partition, PartitionWork],
        set_keys: Callable[[list[TrackedRecord]], object],
        reloaded: Callable[[PartitionWork], None],
        logger: ThrottledLogger,
        fail: Callable[[BaseException], None],
    ) -> None:
        self._group = group
        self._works = works
        self._set_keys = set_keys
        self._reloaded = reloaded
        self._logger = logger
        self._fail = fail
        self._thread: _ReaderThread | None = None
        self._task: asyncio.Task[None] | None = None
        self._chunk: _FetchedRange | None = None

    def start(self) -> None:
        """Run until no partition has a backlog. Does nothing if already running."""
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run(), name="pabal-catch-up")

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        if self._thread is not None:
            await self._thread.close()

    async def _run(self) -> None:
        idle_rounds = 0
        try:
            while works := [work for work in self._works.values() if work.backlogs and work.open]:
                busy = any([await self._sweep(work) for work in works])
                idle_rounds = 0 if busy else idle_rounds + 1
                await asyncio.sleep(0 if busy else exponential_backoff(idle_rounds, *_IDLE_WAITS))
        except Exception as error:
            self._fail(error)
        finally:
            self._chunk = None

    async def _sweep(self, work: PartitionWork) -> bool:
        """Give each backlog that needs records one turn. Returns whether any did."""
        position = -1
        while work.open and (offset := work.next_catch_up(above=position)) is not None:
            for _ in range(_SLICES_A_TURN):
                if (searched_to := await self._search(work, offset)) is None:
                    return False
                offset = position = searched_to
                if not work.wants_catch_up_at(offset):
                    break
        return position >= 0

    async def _search(self, work: PartitionWork, offset: int) -> int | None:
        """Reload from a slice of the log. Returns the offset after it, or None on failure."""
        chunk = await self._chunk_at(work, offset)
        if chunk is None or not work.open:
            return None
        first = bisect_left(chunk.messages, offset, key=lambda message: message.offset())
        messages = chunk.messages[first : first + _SLICE]
        is_last = first + _SLICE >= len(chunk.messages)
        searched = range(offset, chunk.offsets.stop if is_last else messages[-1].offset() + 1)
        gaps = len(searched) - len(messages)
        if (wanted := work.wanted_kafka_keys()) is not None:
            messages = [message for message in messages if message.key() in wanted]
        records = TrackedRecord.from_messages(messages, work, monotonic())
        try:
            self._set_keys(records)
        except KeysUnavailable as error:
            self._warn(work, "A backlog waits: its records cannot be decoded now", error)
            await asyncio.sleep(_OUTAGE_WAIT)
            return None
        work.reload(records, searched, gaps)
        self._reloaded(work)
        return searched.stop

    async def _chunk_at(self, work: PartitionWork, offset: int) -> _FetchedRange | None:
        if self._chunk is None or self._chunk.work is not work or offset not in self._chunk.offsets:
            self._thread = self._thread or _ReaderThread(self._group)
            fetched = await self._thread.read(work.partition, offset)
            if fetched is None or fetched.position <= offset:
                self._warn(work, "A backlog waits: the log does not deliver its records", None)
                return None
            self._chunk = _FetchedRange(work, range(offset, fetched.position), fetched.messages)
        return self._chunk

    def _warn(self, work: PartitionWork, message: str, error: BaseException | None) -> None:
        fields = {"topic": work.topic, "partition": work.partition.number}
        self._logger.log(logging.WARNING, message, fields, error)
