"""The thread that makes every call on the reader. It never waits for a handler, but in a drain."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from time import monotonic

from pabal.consumer.commits import COMMIT_SPACING, Commits
from pabal.consumer.controller import Controller
from pabal.consumer.flow_control import Feed, Feeds
from pabal.consumer.offset_map import OffsetMap
from pabal.consumer.options import Options
from pabal.consumer.throttled_log import Reporter, logger
from pabal.consumer.work import PartitionWork
from pabal.log.interface import Checkpoint, CommitResult, Fetched, Group, Partition, Reader

_IDLE_POLL = 1.0
_PAUSED_POLL = 0.02
_ROOM_WAIT = 0.2
_NEED_WAIT = 0.1
_WAIT_STEP = 0.002
_LOOP_GRACE = 2.0  # for a busy event loop to end a drain
_ROUTINE_COMMIT_TIME = _REVOKE_COMMIT_TIME = 2.0
_LAST_COMMIT_TIME = 13.0  # outlasts a rebalance in which another member drains for the default time
_CLOSE_TIME = 2.0


class Poller:
    """Also the reader's `Listener`."""

    _reader: Reader
    _feeds: Feeds
    _commits: Commits

    def __init__(
        self,
        options: Options,
        group: Group,
        topics: Sequence[str],
        controller: Controller,
        revoke_time: float,
    ) -> None:
        self._options = options
        self._group = group
        self._topics = topics
        self._controller = controller
        self._lease = controller.lease
        self._revoke_time = revoke_time
        self._reporter = Reporter(group.name)
        self._announced_until = self._lease.valid_until
        self._opened = False
        self._finishing = False
        self._ended = asyncio.Event()

    @property
    def unreadable_maps(self) -> int:
        return self._commits.unreadable_maps if self._opened else 0

    def start(self) -> None:
        # A daemon, because the client's `close` can hang and takes no timeout.
        threading.Thread(target=self._run, name="pabal-poller", daemon=True).start()

    def wake(self) -> None:
        if self._opened:
            self._reader.wake()

    def finish(self) -> None:
        """Have the thread commit what is published, leave the group and end."""
        self._finishing = True
        self.wake()

    async def wait_ended(self) -> None:
        try:
            await asyncio.wait_for(self._ended.wait(), _LAST_COMMIT_TIME + _CLOSE_TIME)
        except TimeoutError:
            sentence = "Gave up waiting for the log to take the last commit and close"
            logger.warning(sentence, extra={"group": self._group.name})

    def assigned(self, checkpoints: Mapping[Partition, Checkpoint | None]) -> None:
        works = [
            self._begin(partition, self._commits.restore(partition, checkpoint), stored=True)
            for partition, checkpoint in checkpoints.items()
        ]
        self._controller.post(self._controller.assign, works)
        self._announce(logging.INFO, "Partitions assigned", works)
        for work in works:
            self._check_map(self._feeds[work.partition], fresh=True)
            self._turn()

    def revoked(self, partitions: Sequence[Partition]) -> None:
        if not (works := self._works(partitions)):
            return
        for work in works:
            work.open = False
        self._drain(works)
        deadline = monotonic() + _REVOKE_COMMIT_TIME
        while (result := self._commits.commit_now(works)) is not CommitResult.STORED:
            if result is CommitResult.FAILED or monotonic() >= deadline:
                self._announce(logging.WARNING, "No last commit; finished work may repeat", works)
                break
            time.sleep(COMMIT_SPACING)
            self._turn()
        self._drop(works)
        self._announce(logging.INFO, "Partitions revoked", works)

    def lost(self, partitions: Sequence[Partition]) -> None:
        if works := self._works(partitions):
            self._drop(works)
            self._announce(logging.WARNING, "Partitions lost; uncommitted work will repeat", works)

    def committed(self, result: CommitResult) -> None:
        self._commits.answered(result)
        self._turn()

    def _run(self) -> None:
        try:
            self._reader = reader = self._group.open(self._topics, self)
            try:
                self._feeds = Feeds(self._options, reader)
                self._commits = Commits(reader, self._lease, self._reporter)
                self._lease.begin(reader.lease, monotonic())
                self._opened = True
                self._serve()
            finally:
                reader.close()
        except BaseException as error:
            with suppress(RuntimeError):
                self._controller.post(self._controller.fail, error)
        finally:
            with suppress(RuntimeError):
                self._controller.post(self._ended.set)

    def _serve(self) -> None:
        try:
            while not self._finishing and not self._controller.loop.is_closed():
                self._poll()
            self._commit_last()
        except BaseException as error:
            self._controller.post(self._controller.fail, error)  # at once: closing may hang
            raise
        finally:
            self._drop(self._works(list(self._feeds)))

    def _poll(self) -> None:
        # A short wait is cheaper than a pause, and starves nobody while every buffer is full.
        if self._feeds.all_full():
            self._wait_until(self._feeds.has_room, _ROOM_WAIT)
        # Records read long before their turn leave the CPU's cache and burden the collector.
        self._wait_until(self._feeds.may_run_short, _NEED_WAIT)
        now = self._turn()
        timeout = min(_IDLE_POLL, self._reader.lease / 4)
        if self._commits.start_if_due(now):
            timeout = min(timeout, COMMIT_SPACING)
        self._feeds.measure_lag(now)
        if self._feeds.steer():
            timeout = _PAUSED_POLL
        for fetched in self._reader.poll(timeout, self._feeds.poll_limit):
            self._hand_over(fetched)

    def _wait_until(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = monotonic() + seconds
        while not condition() and self._turn() < deadline:
            time.sleep(_WAIT_STEP)

    def _hand_over(self, fetched: Fetched) -> None:
        if (feed := self._feeds.get(fetched.partition)) is None:
            return
        feed = self._check_map(feed, fresh=False)
        if feed.unchecked is not None:
            feed = self._refuse_map(feed, feed.unchecked, "the end of the log is not known")
        first = fetched.messages[0].offset() if fetched.messages else fetched.position
        if feed.position is not None and first < feed.position:
            self._announce(
                logging.WARNING, "A partition went back to an earlier offset", [feed.work]
            )
            feed = self._rewind(feed, first, None)
        records = feed.wrap(fetched)
        self._controller.post(self._controller.admit, feed.work, records, fetched.position)

    def _check_map(self, feed: Feed, *, fresh: bool) -> Feed:
        """While the partition's leader is away, the check waits for the first fetch."""
        if (state := feed.unchecked) is not None:
            end = self._reader.end_offset(feed.work.partition, fresh=fresh)
            if end is not None and end < state.end:
                return self._refuse_map(feed, state, "it reaches past the end of the log")
            feed.unchecked = state if end is None else None
        return feed

    def _refuse_map(self, feed: Feed, state: OffsetMap, reason: str) -> Feed:
        """It is overwritten at once, or it would be believed when the log has grown."""
        self._commits.note_unreadable(feed.work.partition, reason)
        return self._rewind(feed, state.base, OffsetMap(state.base))

    def _rewind(self, old: Feed, offset: int, state: OffsetMap | None) -> Feed:
        """What is known above `offset` no longer holds, as after a truncation or a reset."""
        self._commits.forget(old.work)
        work = self._begin(old.work.partition, state, stored=False)
        self._controller.post(self._controller.rewind, old.work, work, offset)
        return self._feeds[work.partition]

    def _turn(self) -> float:
        """Extend the lease if it may be, and tell those who may have seen it run out."""
        self._lease.turn(monotonic())
        now = monotonic()
        if self._lease.valid_until > self._announced_until:
            if now >= self._announced_until:
                self._controller.post(self._controller.lease_changed)
            self._announced_until = self._lease.valid_until
        return now

    def _drain(self, works: list[PartitionWork]) -> None:
        """The partitions that stay go on with what is buffered, and are committed meanwhile.

        They cannot be fetched: the Kafka client pauses them all until its revoke callback returns,
        and hands the revoked ones over as soon as it does.
        """
        deadline = monotonic() + self._revoke_time + _LOOP_GRACE
        drain = self._controller.drain(works, self._revoke_time)
        drained = asyncio.run_coroutine_threadsafe(drain, self._controller.loop)
        while not wait([drained], COMMIT_SPACING).done and self._turn() < deadline:
            self._commits.commit_now()
        if drained.done() and not drained.cancelled():
            drained.result()

    def _commit_last(self) -> None:
        began = monotonic()
        # The client retries a routine commit, which could then land on top of the last one.
        while self._commits.awaits_answer and monotonic() < began + _ROUTINE_COMMIT_TIME:
            self._poll_for_events(_WAIT_STEP)
        deadline = began + _LAST_COMMIT_TIME
        while self._commits.commit_now() is not CommitResult.STORED:
            if monotonic() >= deadline:
                works = self._works(list(self._feeds))
                self._announce(logging.WARNING, "No last commit; finished work may repeat", works)
                return
            # Polling lets a rebalance that is in the way come to its end.
            self._poll_for_events(COMMIT_SPACING)

    def _poll_for_events(self, timeout: float) -> None:
        self._feeds.steer()
        self._reader.poll(timeout, self._feeds.poll_limit)

    def _begin(self, partition: Partition, state: OffsetMap | None, stored: bool) -> PartitionWork:
        work = PartitionWork(partition, self._lease, state)
        unchecked = state if state and state.done else None
        self._feeds[partition] = Feed(work, work.position, unchecked=unchecked)
        self._commits.track(work, stored=stored)
        return work

    def _drop(self, works: list[PartitionWork]) -> None:
        for work in works:
            work.open, work.lost = False, True
            del self._feeds[work.partition]
            self._commits.forget(work)
        self._controller.post(self._controller.retire, works)

    def _works(self, partitions: Sequence[Partition]) -> list[PartitionWork]:
        return [self._feeds[each].work for each in partitions if each in self._feeds]

    def _announce(self, level: int, sentence: str, works: list[PartitionWork]) -> None:
        names = [f"{work.partition.topic}[{work.partition.number}]" for work in works]
        self._reporter.log(level, sentence, {"partitions": names})
