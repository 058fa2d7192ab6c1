"""Kafka's consumer as a `Reader`."""

import gc
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from pabal.log.interface import (
    Checkpoint,
    CommitResult,
    Fetched,
    Listener,
    LogBroken,
    Partition,
    StoredMessage,
)
from pabal.log.kafka.checkpoints import read_checkpoints, to_offsets
from pabal.log.kafka.client_log import logger
from pabal.log.kafka.properties import Properties, connect

_LONGEST_POLL = 0.1  # a poll cannot be interrupted, so this is how late a `wake` can be
_CHECKPOINT_TIMEOUT = 15.0
_END_OFFSET_TIMEOUT = 1.0  # nothing else is polled meanwhile, and one leader may be away for long

_REBALANCING = {
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.STALE_MEMBER_EPOCH,
}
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


class KafkaReader:
    def __init__(self, properties: Properties, topics: Sequence[str], listener: Listener) -> None:
        # Well inside the session: a heartbeat may be nearly due when the process stops.
        session = int(properties.get("session.timeout.ms", 45_000))
        heartbeat = int(properties.get("heartbeat.interval.ms", 3_000))
        self.lease = min(2.0, max(session - heartbeat, session / 4) / 2000)
        self._listener = listener
        self._positions: dict[Partition, int | None] = {}  # of every partition owned
        self._paused: set[Partition] = set()
        self._withdrawn: set[Partition] = set()  # during the current `consume`
        self._failure: BaseException | None = None
        self._is_static = bool(properties.get("group.instance.id"))
        self._their_on_commit = properties.get("on_commit")
        self._consumer = connect(Consumer, {**properties, "on_commit": self._on_commit})
        self.subscribe(topics)

    def subscribe(self, topics: Sequence[str]) -> None:
        if not topics:
            self._consumer.unsubscribe()
            return
        listener = self._listener
        self._consumer.subscribe(
            list(topics),
            on_assign=partial(self._on_rebalance, self._take),
            on_revoke=partial(self._on_rebalance, partial(self._give_up, listener.revoked)),
            on_lost=partial(self._on_rebalance, partial(self._give_up, listener.lost)),
        )

    def poll(self, timeout: float, limit: int) -> list[Fetched]:
        # `consume` waits to fill its batch, so wait for one message and then take what is there.
        first = self._consumer.poll(min(timeout, _LONGEST_POLL))
        self._withdrawn.clear()
        messages = [] if first is None else [first, *self._consumer.consume(limit - 1, 0)]
        if self._failure is not None:
            raise self._failure
        return [fetched for fetched in split_batch(messages) if self._accept(fetched)]

    def wake(self) -> None:
        pass

    def pause(self, partition: Partition) -> None:
        self._paused.add(partition)
        self._consumer.pause([TopicPartition(*partition)])

    def resume(self, partition: Partition) -> None:
        self._paused.discard(partition)
        self._consumer.resume([TopicPartition(*partition)])
        if (position := self._positions[partition]) is not None:
            # Only to wake the fetcher, which would otherwise sleep for up to a second.
            with suppress(KafkaException):
                self._consumer.seek(TopicPartition(*partition, position))

    def seek(self, partition: Partition, offset: int) -> None:
        self._consumer.seek(TopicPartition(*partition, offset))
        self._positions[partition] = offset

    def end_offset(self, partition: Partition, *, fresh: bool) -> int | None:
        try:
            marks = self._consumer.get_watermark_offsets(
                TopicPartition(*partition), timeout=_END_OFFSET_TIMEOUT, cached=not fresh
            )
        except KafkaException:
            return None
        return marks[1] if marks and marks[1] >= 0 else None

    def commit(self, checkpoints: Mapping[Partition, Checkpoint]) -> CommitResult:
        try:
            answers = self._consumer.commit(offsets=to_offsets(checkpoints, {}), asynchronous=False)
        except KafkaException as failure:
            return self._judge(failure.args[0], [])
        return self._judge(None, answers)

    def start_commit(self, checkpoints: Mapping[Partition, Checkpoint]) -> None:
        try:
            self._consumer.commit(offsets=to_offsets(checkpoints, {}), asynchronous=True)
        except KafkaException as failure:
            self._listener.committed(self._judge(failure.args[0], []))

    def close(self) -> None:
        # Closed with no partitions, a cooperative member never tells its group, whose next
        # rebalance then waits out the session. A static member is meant to leave that way.
        if not self._positions and not self._is_static:
            with suppress(KafkaException):
                self._consumer.unsubscribe()
        self._consumer.close()

    def _accept(self, fetched: Fetched) -> bool:
        partition = fetched.partition
        if partition not in self._positions:
            return False
        position = self._positions[partition]
        if partition in self._withdrawn:
            # There was a rebalance within the batch, so this may be from before it or after.
            self._read_again(partition, OFFSET_BEGINNING if position is None else position)
            return False
        self._positions[partition] = fetched.position
        return bool(fetched.messages) or fetched.position != position

    def _read_again(self, partition: Partition, offset: int) -> None:
        try:
            self._consumer.seek(TopicPartition(*partition, offset))
        except KafkaException as failure:
            # Not being fetched yet, so nothing of the new assignment has been passed over.
            if failure.args[0].code() != KafkaError._STATE:
                raise

    def _on_rebalance(
        self,
        change: Callable[[list[Partition]], None],
        consumer: Consumer,
        partitions: list[TopicPartition],
    ) -> None:
        # The client assigns and unassigns by itself afterwards, as its protocol requires.
        # An exception must not pass through it: it would drop the messages it has gathered.
        try:
            self._restore_positions(but=partitions)
            if partitions:
                change([Partition(each.topic, each.partition) for each in partitions])
        except BaseException as error:
            self._failure = error

    def _restore_positions(self, but: list[TopicPartition]) -> None:
        """Seek the partitions that stay through a rebalance to where reading had got.

        The client pauses them meanwhile, and before 2.13.2 resumes one offset too far if the last
        thing it delivered was the end of the partition (confluentinc/librdkafka#4844).
        """
        changing = {(each.topic, each.partition) for each in but}
        for partition, position in self._positions.items():
            if position is not None and partition not in changing:
                self._read_again(partition, position)
                self._withdrawn.add(partition)

    def _take(self, partitions: list[Partition]) -> None:
        checkpoints = dict.fromkeys(partitions) | self._read_checkpoints(partitions)
        for partition, checkpoint in checkpoints.items():
            self._positions[partition] = checkpoint and checkpoint.offset
        self._listener.assigned(checkpoints)

    def _read_checkpoints(self, partitions: list[Partition]) -> dict[Partition, Checkpoint]:
        try:
            return read_checkpoints(self._consumer, partitions, _CHECKPOINT_TIMEOUT)
        except KafkaException as failure:
            _warn("Could not read the offset maps; finished work may repeat", failure.args[0])
            return {}

    def _give_up(
        self, tell: Callable[[Sequence[Partition]], None], partitions: list[Partition]
    ) -> None:
        owned = [partition for partition in partitions if partition in self._positions]
        tell(owned)
        # A pause would outlive the assignment.
        if paused := self._paused.intersection(owned):
            self._consumer.resume([TopicPartition(*partition) for partition in paused])
            self._paused -= paused
        for partition in owned:
            del self._positions[partition]
        self._withdrawn.update(owned)

    def _on_commit(self, error: KafkaError | None, answers: list[TopicPartition]) -> None:
        try:
            self._listener.committed(self._judge(error, answers))
            if self._their_on_commit is not None:
                self._their_on_commit(error, answers)
        except BaseException as failure:
            self._failure = failure

    def _judge(self, error: KafkaError | None, answers: list[TopicPartition]) -> CommitResult:
        errors = [each for each in (error, *(a.error for a in answers)) if each is not None]
        codes = {each.code() for each in errors}
        if not codes:
            return CommitResult.STORED
        if KafkaError.OFFSET_METADATA_TOO_LARGE in codes:
            return CommitResult.TOO_LARGE
        if codes <= _REBALANCING:
            return CommitResult.REBALANCING
        _warn("Kafka did not take a commit", errors[0])
        return CommitResult.FAILED


def split_batch(messages: list[Any]) -> list[Fetched]:
    """Cut a batch into stretches of one partition with rising offsets."""
    stretches: list[tuple[Partition, list[Any], int | None]] = []
    topic = number = None
    last = 0
    for message in messages:
        offset = message.offset()
        if message.error() is not None:
            topic = None
            if _is_end(message.error()):
                stretches.append((Partition(message.topic(), message.partition()), [], offset))
            continue
        if message.partition() != number or message.topic() != topic or offset <= last:
            topic, number = message.topic(), message.partition()
            stretch: list[Any] = []
            stretches.append((Partition(topic, number), stretch, None))
        try:
            _parse_headers(message)
        except SystemError:
            message = _with_mended_headers(message)
        stretch.append(message)
        last = offset
    return [
        Fetched(partition, stretch, stretch[-1].offset() + 1 if end is None else end)
        for partition, stretch, end in stretches
    ]


def _is_end(error: KafkaError) -> bool:
    if error.code() == KafkaError._PARTITION_EOF:
        return True
    if error.fatal() or error.code() in _UNREADABLE:
        raise LogBroken(f"the Kafka consumer cannot go on: {error.str()}")
    _warn("Kafka reported an error while reading", error)
    return False


def _warn(sentence: str, error: KafkaError) -> None:
    logger.warning(sentence, extra={"error": error.str()})


def _with_mended_headers(message: Any) -> StoredMessage:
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
