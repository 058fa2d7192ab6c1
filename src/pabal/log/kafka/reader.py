"""A member of a Kafka consumer group, as a `Reader`."""

import json
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_STORED,
    Consumer,
    KafkaError,
    KafkaException,
    TopicPartition,
)

from pabal.log.interface import (
    Checkpoint,
    CommitResult,
    ConsumerHealth,
    Fetched,
    Listener,
    LogUnavailable,
    Partition,
)
from pabal.log.kafka.admin import MetadataClient
from pabal.log.kafka.assignors import AssignorChoice
from pabal.log.kafka.batches import report_error, split_batch
from pabal.log.kafka.checkpoints import read_checkpoints, to_offsets
from pabal.log.kafka.client_log import logger, warn
from pabal.log.kafka.commits import CommitSender
from pabal.log.kafka.health import HealthTracker
from pabal.log.kafka.properties import Properties, connect
from pabal.log.kafka.topic_watch import TopicWatch

_LONGEST_POLL = 0.1  # a poll cannot be interrupted, so this is how late a `wake` can be
_CHECKPOINT_TIMEOUT = 15.0
_END_OFFSET_TIMEOUT = 1.0  # nothing else is polled meanwhile, and a leader may be down for long
_COMMIT_ANSWER_TIMEOUT = 5.0
_COMMIT_RETRY_TIME = 2.0  # longer than the client's two retries, with their back-off


class KafkaReader:
    """A `Reader` on Kafka. Its first `poll` opens the client.

    It replaces the client when the group refuses its assignor, and when a topic has been recreated:
    the old client would keep that topic's offsets and leader epochs.
    """

    _consumer: Consumer

    def __init__(
        self,
        properties: Properties,
        topics: Sequence[str],
        listener: Listener,
        metadata: MetadataClient,
    ) -> None:
        # Well inside the session: a heartbeat may be nearly due when the process stops.
        session = int(properties.get("session.timeout.ms", 45_000))
        heartbeat = int(properties.get("heartbeat.interval.ms", 3_000))
        self.lease = min(2.0, max(session - heartbeat, session / 4) / 2000)
        self._properties = properties
        self._topics = list(topics)
        self._listener = listener
        self._assignor = AssignorChoice(properties)
        self._commits = CommitSender(listener.committed)
        self._health = HealthTracker(properties, time.time())
        self._watch = TopicWatch(metadata.look_up)
        self._is_open = self._must_reopen = False
        self._positions: dict[Partition, int | None] = {}  # of every partition owned
        self._paused: set[Partition] = set()
        self._rebalanced: set[Partition] = set()  # during the current `consume`
        self._failure: BaseException | None = None
        self._routine_commit: Mapping[Partition, Checkpoint] = {}

    def subscribe(self, topics: Sequence[str]) -> None:
        self._topics = list(topics)
        self._watch.check_soon()
        if self._is_open and topics:
            self._consumer.subscribe(
                self._topics,
                on_assign=partial(self._on_rebalance, self._assign),
                on_revoke=partial(self._on_rebalance, self._revoke),
                on_lost=partial(self._on_rebalance, partial(self._release, self._listener.lost)),
            )
        elif self._is_open:
            self._consumer.unsubscribe()

    def poll(self, timeout: float, limit: int) -> list[Fetched]:
        if not (self._is_open or self._open()):
            return []
        # `consume` waits to fill its batch, so wait for one message and then take what is there.
        first = self._consumer.poll(min(timeout, _LONGEST_POLL))
        self._rebalanced.clear()
        messages = [] if first is None else [first, *self._consumer.consume(limit - 1, 0)]
        runs = split_batch(messages, self._on_fetch_error)
        if self._health.connected and (topics := self._watch.due(self._topics)):
            self._watch.current_ids(topics)
        if self._watch.recreated or self._must_reopen:
            runs = []
            self._start_again()
        if self._failure is not None:
            raise self._failure
        return [fetched for fetched in runs if self._accept(fetched)]

    def wake(self) -> None:
        pass

    def health(self) -> ConsumerHealth:
        return self._health.health

    def check_topic(self, topic: str) -> bool:
        return self._health.connected and self._watch.require(topic)

    def pause(self, partition: Partition) -> None:
        self._paused.add(partition)
        self._consumer.pause([TopicPartition(*partition)])

    def resume(self, partition: Partition) -> None:
        self._paused.discard(partition)
        self._consumer.resume([TopicPartition(*partition)])
        if (position := self._positions[partition]) is not None:
            # This also wakes the fetcher, which would otherwise sleep for up to a second.
            with suppress(KafkaException):
                self._consumer.seek(TopicPartition(*partition, position))

    def seek(self, partition: Partition, offset: int) -> None:
        self._consumer.seek(TopicPartition(*partition, offset))
        self._positions[partition] = offset

    def start_offset(self, partition: Partition) -> int | None:
        return self._watermarks(partition, fresh=False)[0]

    def end_offset(self, partition: Partition, *, fresh: bool) -> int | None:
        return self._watermarks(partition, fresh=fresh)[1]

    def commit(self, checkpoints: Mapping[Partition, Checkpoint]) -> CommitResult:
        # This is often the last commit after a drain, during which nothing was fetched.
        topics = {partition.topic for partition in self._caught_up(checkpoints)}
        ids = self._watch.current_ids(topics) if self._health.connected else {}
        unchanged = ids.keys() - self._watch.recreated.keys()
        offsets = self._to_offsets(checkpoints, unchanged)
        return self._commits.commit(self._consumer, offsets)

    def start_commit(self, checkpoints: Mapping[Partition, Checkpoint]) -> None:
        self._routine_commit = checkpoints
        self._commits.start(self._consumer, self._to_offsets(checkpoints, self._watch.ids))

    def close(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        self._commits.abandon()
        # Closed with no partitions, a cooperative member never tells its group, whose next
        # rebalance then waits out the session. A static member is meant to leave that way.
        if not self._positions and not self._properties.get("group.instance.id"):
            with suppress(KafkaException):
                self._consumer.unsubscribe()
        self._consumer.close()

    def _open(self) -> bool:
        """Open the client and join the group. Returns False while there is no OAuth token."""
        own = {"on_commit": partial(self._guard, self._on_commit), **self._assignor.properties}
        watched = self._watch.watching(self._properties | own)
        properties = self._health.observing(watched, partial(self._guard, self._on_statistics))
        try:
            self._consumer = connect(Consumer, properties, token_timeout=_LONGEST_POLL)
        except LogUnavailable as error:
            self._health.note_no_client(str(error))
            return False
        self._is_open = True
        self.subscribe(self._topics)
        return True

    def _start_again(self) -> None:
        """Drop the work of recreated topics, and close the client for `poll` to open another."""
        for topic in self._watch.recreated:
            message = "Topic %s was deleted and created again; reading it from its start"
            logger.warning(message, topic, extra={"topic": topic})
        self._await_commit()
        if stale := [each for each in self._positions if each.topic in self._watch.recreated]:
            self._release(self._listener.lost, stale)
            # In case a commit for the old topic has reached the new one.
            self._commits.commit(self._consumer, [TopicPartition(*each, 0) for each in stale])
        self.close()
        if self._positions:
            self._release(self._listener.lost, list(self._positions))
        self._watch.accept_recreated()
        self._must_reopen = False

    def _caught_up(self, checkpoints: Mapping[Partition, Checkpoint]) -> list[Partition]:
        return [
            partition
            for partition, (offset, text) in checkpoints.items()
            if not text and offset == self.end_offset(partition, fresh=False)
        ]

    def _to_offsets(
        self, checkpoints: Mapping[Partition, Checkpoint], unchanged: Collection[str]
    ) -> list[TopicPartition]:
        """Name the topic's id in each commit, unless it is at the end of an `unchanged` topic.

        A partition that has caught up is being fetched, so a new topic is noticed at once. One with
        a backlog may be paused, and go on committing for seconds after its topic is replaced.
        """
        bare = {each for each in self._caught_up(checkpoints) if each.topic in unchanged}
        return to_offsets(checkpoints, self._watch.ids, bare)

    def _watermarks(self, partition: Partition, *, fresh: bool) -> list[int | None]:
        try:
            marks = self._consumer.get_watermark_offsets(
                TopicPartition(*partition), timeout=_END_OFFSET_TIMEOUT, cached=not fresh
            )
        except KafkaException:
            marks = None
        return [mark if mark >= 0 else None for mark in marks or (-1, -1)]

    def _accept(self, fetched: Fetched) -> bool:
        """Note how far a partition has been read. Returns whether to deliver this run."""
        partition = fetched.partition
        if partition not in self._positions:
            return False
        if partition in self._rebalanced:
            # There was a rebalance within the batch, so this may be from before it or after.
            self._read_again(partition)
            return False
        self._health.note_fetched(partition)
        position, self._positions[partition] = self._positions[partition], fetched.position
        return bool(fetched.messages) or fetched.position != position

    def _read_again(self, partition: Partition) -> None:
        """Seek back to after the last message delivered, and drop any that have been gathered."""
        position = self._positions[partition]
        self._rebalanced.add(partition)
        try:
            offset = OFFSET_BEGINNING if position is None else position
            self._consumer.seek(TopicPartition(*partition, offset))
        except KafkaException as failure:
            # Not being fetched yet, so nothing of the new assignment has been passed over.
            if failure.args[0].code() != KafkaError._STATE:
                raise

    def _guard(self, callback: Callable[..., None], *arguments: Any) -> None:
        """Keep a callback's exception for `poll`. The client would drop the messages it holds."""
        try:
            callback(*arguments)
        except BaseException as error:
            self._failure = error

    def _on_rebalance(
        self,
        change: Callable[[list[Partition]], None],
        _consumer: Consumer,
        changed: list[TopicPartition],
    ) -> None:
        # The client assigns and unassigns by itself afterwards, as its protocol requires.
        partitions = [Partition(each.topic, each.partition) for each in changed]
        self._guard(self._restore_positions, set(partitions))
        if partitions:
            self._guard(change, partitions)

    def _restore_positions(self, changing: Collection[Partition]) -> None:
        """Seek the partitions that stay through a rebalance to where reading had got.

        The client pauses them meanwhile, and before 2.13.2 resumes one offset too far if the last
        thing it delivered was the end of the partition (confluentinc/librdkafka#4844).
        """
        for partition, position in self._positions.items():
            if position is not None and partition not in changing:
                self._read_again(partition)

    def _assign(self, partitions: list[Partition]) -> None:
        if not self._is_open:
            return  # A closing client still delivers an assignment, but answers no request.
        self._health.connected = True
        ids = self._watch.current_ids({partition.topic for partition in partitions})
        if self._watch.recreated:
            return  # `poll` replaces the client.
        checkpoints: dict[Partition, Checkpoint | None] = dict.fromkeys(partitions)
        try:
            checkpoints |= read_checkpoints(self._consumer, partitions, _CHECKPOINT_TIMEOUT, ids)
        except KafkaException as failure:
            warn("Could not read the offset maps; finished work may repeat", failure.args[0])
        for partition, checkpoint in checkpoints.items():
            self._positions[partition] = checkpoint and checkpoint.offset
        if from_zero := {each for each in partitions if self._positions[each] == 0}:
            # The client would start at the stored offset, which may be a deleted topic's.
            starts = [
                TopicPartition(*each, 0 if each in from_zero else OFFSET_STORED)
                for each in partitions
            ]
            incremental = self._assignor.is_incremental
            (self._consumer.incremental_assign if incremental else self._consumer.assign)(starts)
        self._listener.assigned(checkpoints)

    def _revoke(self, partitions: list[Partition]) -> None:
        self._watch.check_soon()  # The topic may have been deleted.
        if self._commits.in_flight:
            self._await_stored([each for each in partitions if each in self._routine_commit])
        self._release(self._listener.revoked, partitions)

    def _await_stored(self, partitions: list[Partition]) -> None:
        """Wait until the group holds the routine commit, so that it cannot overwrite the last one.

        It reads the offsets back, because a callback cannot receive the commit's answer. A commit
        that was refused never shows, so the wait is limited.
        """
        expected = {partition: self._routine_commit[partition] for partition in partitions}
        deadline = monotonic() + _COMMIT_RETRY_TIME
        while expected and (left := deadline - monotonic()) > 0:
            with suppress(KafkaException):
                if read_checkpoints(self._consumer, partitions, left, self._watch.ids) == expected:
                    return
            time.sleep(0.02)

    def _await_commit(self) -> None:
        """Wait for the commit in flight. The client retries it, perhaps on top of a later one.

        Never call it from a callback. A poll within a poll clears the client's state for this
        thread, and the outer poll's next callback then aborts the process.
        """
        deadline = monotonic() + _COMMIT_ANSWER_TIMEOUT
        while self._commits.in_flight and monotonic() < deadline:
            message: Any = self._consumer.poll(0.005)  # which alone delivers the answer
            if message is not None and (message.topic(), message.partition()) in self._positions:
                self._read_again(Partition(message.topic(), message.partition()))

    def _release(
        self, tell: Callable[[Sequence[Partition]], None], partitions: list[Partition]
    ) -> None:
        owned = [partition for partition in partitions if partition in self._positions]
        tell(owned)
        # A pause would outlive the assignment.
        if (paused := self._paused.intersection(owned)) and self._is_open:
            self._consumer.resume([TopicPartition(*partition) for partition in paused])
        self._paused -= paused
        for partition in owned:
            del self._positions[partition]
        self._rebalanced.update(owned)

    def _on_commit(self, error: KafkaError | None, answers: list[TopicPartition]) -> None:
        self._commits.answer(error, answers)
        if theirs := self._properties.get("on_commit"):
            theirs(error, answers)

    def _on_fetch_error(self, message: Any) -> None:
        code = message.error().code()
        if code == KafkaError.INCONSISTENT_GROUP_PROTOCOL:
            self._must_reopen = self._must_reopen or self._assignor.change()
            if self._must_reopen:
                return
        elif code == KafkaError.UNKNOWN_TOPIC_OR_PART:
            self._watch.check_soon()
        self._health.note_error(message.error(), Partition(message.topic(), message.partition()))
        report_error(message)

    def _on_statistics(self, text: str) -> None:
        fetched = self._positions.keys() - self._paused
        self._health.update(json.loads(text), fetched, self._watch.errors, time.time())
