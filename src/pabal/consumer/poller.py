"""The thread that makes every call on the log's reader: fetching, rebalances and commits.

It waits for handlers only while a revoked partition drains, so a slow handler cannot cause a
rebalance.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from time import monotonic

from pabal.consumer.commits import COMMIT_SPACING, Committer
from pabal.consumer.controller import Controller
from pabal.consumer.flow_control import FetchState, FlowControl
from pabal.consumer.offset_map import OffsetMap
from pabal.consumer.options import ConsumerOptions
from pabal.consumer.throttled_log import ThrottledLogger, logger
from pabal.consumer.work import PartitionWork, backlog_kinds
from pabal.log.interface import (
    Checkpoint,
    CommitResult,
    ConsumerHealth,
    Fetched,
    Group,
    Partition,
    Reader,
)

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
    """Runs the poller thread, and receives the reader's rebalance and commit callbacks."""

    _reader: Reader
    _flow: FlowControl
    _committer: Committer

    def __init__(
        self,
        options: ConsumerOptions,
        group: Group,
        topics: Sequence[str],
        controller: Controller,
        revoke_time: float,
    ) -> None:
        self._options = options
        self._group = group
        self._topics = self._subscribed = topics
        self._controller = controller
        self._lease = controller.lease
        self._revoke_time = revoke_time
        self._logger = ThrottledLogger(group.name)
        self._notified_until = self._lease.valid_until
        self._created_at = time.time()
        self._unchecked_topic = options.dead_letters
        self._opened = False
        self._finishing = False
        self._ended = asyncio.Event()

    @property
    def unreadable_maps(self) -> int:
        return self._committer.unreadable_maps if self._opened else 0

    def health(self) -> ConsumerHealth:
        """From any thread."""
        if not self._opened:
            return ConsumerHealth.failing("it is starting", self._created_at)
        return self._reader.health()

    def start(self) -> None:
        # A daemon, because the client's `close` can hang and takes no timeout.
        threading.Thread(target=self._run, name="pabal-poller", daemon=True).start()

    def wake(self) -> None:
        if self._opened:
            self._reader.wake()

    def subscribe(self, topics: Sequence[str]) -> None:
        """Have the thread read these topics from now on, in place of the earlier ones."""
        self._topics = topics
        self.wake()

    def finish(self) -> None:
        """Have the thread commit what is published, leave the group and end."""
        self._finishing = True
        self.wake()

    async def wait_ended(self) -> None:
        try:
            await asyncio.wait_for(self._ended.wait(), _LAST_COMMIT_TIME + _CLOSE_TIME)
        except TimeoutError:
            message = "Gave up waiting for the log to take the last commit and close"
            logger.warning(message, extra={"group": self._group.name})

    def assigned(self, checkpoints: Mapping[Partition, Checkpoint | None]) -> None:
        works = [
            self._begin(partition, self._restore(partition, checkpoint), stored=True)
            for partition, checkpoint in checkpoints.items()
        ]
        self._controller.post(self._controller.assign, works)
        self._log_partitions(logging.INFO, "Partitions assigned", works)
        for work in works:
            self._check_map(self._flow[work.partition], fresh=True)
            self._renew_lease()

    def revoked(self, partitions: Sequence[Partition]) -> None:
        if not (works := self._works(partitions)):
            return
        for work in works:
            work.open = False
        self._drain(works)
        deadline = monotonic() + _REVOKE_COMMIT_TIME
        while (result := self._committer.commit_now(works)) is not CommitResult.STORED:
            if result is CommitResult.FAILED or monotonic() >= deadline:
                self._log_partitions(
                    logging.WARNING, "No last commit; finished work may repeat", works
                )
                break
            time.sleep(COMMIT_SPACING)
            self._renew_lease()
        self._drop(works)
        self._log_partitions(logging.INFO, "Partitions revoked", works)

    def lost(self, partitions: Sequence[Partition]) -> None:
        if works := self._works(partitions):
            self._drop(works)
            self._log_partitions(
                logging.WARNING, "Partitions lost; uncommitted work will repeat", works
            )

    def committed(self, result: CommitResult) -> None:
        self._committer.answered(result)
        self._renew_lease()

    def _run(self) -> None:
        try:
            self._reader = reader = self._group.open(self._subscribed, self)
            try:
                self._flow = FlowControl(self._options, reader)
                self._committer = Committer(reader, self._lease, self._logger)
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
            self._drop(self._works(list(self._flow)))

    def _poll(self) -> None:
        if (topics := self._topics) != self._subscribed:
            self._subscribed = topics
            self._reader.subscribe(topics)
        # A short wait is cheaper than a pause, and starves nobody while every buffer is full.
        if self._flow.all_full():
            self._wait_until(self._flow.has_room, _ROOM_WAIT)
        # Records read long before their turn leave the CPU's cache and burden the collector.
        self._wait_until(self._flow.needs_records, _NEED_WAIT)
        now = self._renew_lease()
        timeout = min(_IDLE_POLL, self._reader.lease / 4)
        if self._committer.start_if_due(now):
            timeout = min(timeout, COMMIT_SPACING)
        self._flow.measure_lag(now)
        if self._flow.apply_back_pressure():
            timeout = _PAUSED_POLL
        runs = self._reader.poll(timeout, self._flow.poll_limit)
        self._check_dead_letter_topic()
        for fetched in runs:
            self._pass_to_controller(fetched)
        for fetch in list(self._flow.values()):
            self._seek_if_needed(fetch)

    def _check_dead_letter_topic(self) -> None:
        """Raise ValueError if that topic is missing, as soon as the log can be asked."""
        try:
            if (topic := self._unchecked_topic) is not None and self._reader.check_topic(topic):
                self._unchecked_topic = None
        except ValueError as error:
            raise ValueError(f"the dead-letter topic {topic!r} cannot be used: {error}") from None

    def _seek_if_needed(self, fetch: FetchState) -> None:
        """Go back when the work asks for a replay, or jump over a long finished range."""
        work = fetch.work
        if (offset := work.replay_from) is not None:
            self._reader.seek(work.partition, offset)
            self._rewind(fetch, offset, OffsetMap(offset)).paused = fetch.paused
        elif work.fetched_records and (offset := fetch.skip_finished()) is not None:
            self._reader.seek(work.partition, offset)
            self._controller.post(self._controller.admit, work, [], offset)

    def _wait_until(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = monotonic() + seconds
        while not condition() and self._renew_lease() < deadline:
            time.sleep(_WAIT_STEP)

    def _pass_to_controller(self, fetched: Fetched) -> None:
        if (fetch := self._flow.get(fetched.partition)) is None:
            return
        fetch = self._check_map(fetch, fresh=False)
        if fetch.unchecked is not None:
            fetch = self._discard_map(fetch, fetch.unchecked, "the end of the log is not known")
        first = fetched.messages[0].offset() if fetched.messages else fetched.position
        if fetch.position is not None and first < fetch.position:
            self._log_partitions(
                logging.WARNING, "A partition went back to an earlier offset", [fetch.work]
            )
            fetch = self._rewind(fetch, first, None)
        if fetch.position is not None and (
            removed := fetch.removals.count(fetch.position, fetched, self._reader.start_offset)
        ):
            self._controller.post(self._controller.note_removed, fetch.work, removed)
        records = fetch.wrap(fetched)
        self._controller.post(self._controller.admit, fetch.work, records, fetched.position)

    def _restore(self, partition: Partition, checkpoint: Checkpoint | None) -> OffsetMap | None:
        """Decode a checkpoint, and ignore a map whose backlogs this consumer could not find."""
        state, kinds = self._committer.restore(partition, checkpoint), backlog_kinds(self._options)
        if state is None or all(backlog.kind in kinds for backlog in state.backlogs):
            return state
        reason = "it has backlogs from other ordering, key or fairness options"
        self._committer.note_unreadable(partition, reason)
        return OffsetMap(state.base)

    def _check_map(self, fetch: FetchState, *, fresh: bool) -> FetchState:
        """Discard a restored map that reaches past the end of the log.

        While the partition's leader is unavailable, the check is put off until the first fetch.
        """
        if (state := fetch.unchecked) is not None:
            end = self._reader.end_offset(fetch.work.partition, fresh=fresh)
            if end is not None and end < state.reach:
                return self._discard_map(fetch, state, "it reaches past the end of the log")
            fetch.unchecked = state if end is None else None
        return fetch

    def _discard_map(self, fetch: FetchState, state: OffsetMap, reason: str) -> FetchState:
        """Start without the restored map, and overwrite it before the log grows to match it."""
        self._committer.note_unreadable(fetch.work.partition, reason)
        return self._rewind(fetch, state.base, OffsetMap(state.base))

    def _rewind(self, old: FetchState, offset: int, state: OffsetMap | None) -> FetchState:
        """Forget what is known above `offset`, as after a truncation or an offset reset."""
        self._committer.forget(old.work)
        work = self._begin(old.work.partition, state, stored=False)
        self._controller.post(self._controller.rewind, old.work, work, offset)
        return self._flow[work.partition]

    def _renew_lease(self) -> float:
        """Renew the lease, wake those who may have seen it expire, and return the time."""
        self._lease.renew(monotonic())
        now = monotonic()
        if self._lease.valid_until > self._notified_until:
            if now >= self._notified_until:
                self._controller.post(self._controller.lease_changed)
            self._notified_until = self._lease.valid_until
        return now

    def _drain(self, works: list[PartitionWork]) -> None:
        """Wait for the handlers of revoked partitions, and keep committing meanwhile.

        The partitions that stay work from their buffers. They cannot be fetched: the Kafka client
        pauses them all until its revoke callback returns, and gives up the revoked ones as soon as
        it does.
        """
        deadline = monotonic() + self._revoke_time + _LOOP_GRACE
        drain = self._controller.drain(works, self._revoke_time)
        drained = asyncio.run_coroutine_threadsafe(drain, self._controller.loop)
        while not wait([drained], COMMIT_SPACING).done and self._renew_lease() < deadline:
            self._committer.commit_now()
        if drained.done() and not drained.cancelled():
            drained.result()

    def _commit_last(self) -> None:
        began = monotonic()
        # The client retries a routine commit, which could then land on top of the last one.
        while self._committer.awaits_answer and monotonic() < began + _ROUTINE_COMMIT_TIME:
            self._poll_for_events(_WAIT_STEP)
        deadline = began + _LAST_COMMIT_TIME
        while self._committer.commit_now() is not CommitResult.STORED:
            if monotonic() >= deadline:
                works = self._works(list(self._flow))
                self._log_partitions(
                    logging.WARNING, "No last commit; finished work may repeat", works
                )
                return
            # Polling lets a rebalance that is in the way come to its end.
            self._poll_for_events(COMMIT_SPACING)

    def _poll_for_events(self, timeout: float) -> None:
        self._flow.apply_back_pressure()
        self._reader.poll(timeout, self._flow.poll_limit)

    def _begin(self, partition: Partition, state: OffsetMap | None, stored: bool) -> PartitionWork:
        work = self._controller.scheduler.create_work(partition, self._lease, state)
        self._flow[partition] = FetchState.starting(work, state)
        self._committer.track(work, stored=stored)
        return work

    def _drop(self, works: list[PartitionWork]) -> None:
        for work in works:
            work.open, work.lost = False, True
            del self._flow[work.partition]
            self._committer.forget(work)
        self._controller.post(self._controller.retire, works)

    def _works(self, partitions: Sequence[Partition]) -> list[PartitionWork]:
        return [self._flow[each].work for each in partitions if each in self._flow]

    def _log_partitions(self, level: int, message: str, works: list[PartitionWork]) -> None:
        names = [f"{work.partition.topic}[{work.partition.number}]" for work in works]
        self._logger.log(level, message, {"partitions": names})
