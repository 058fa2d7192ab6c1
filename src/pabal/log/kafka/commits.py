"""Sends a group member's commits to Kafka, and classifies the answers."""

from collections.abc import Callable

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from pabal.log.interface import CommitResult
from pabal.log.kafka.client_log import warn

_REBALANCING = {
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.STALE_MEMBER_EPOCH,
}


class CommitSender:
    """Makes blocking commits, and one asynchronous commit at a time, answered to `committed`."""

    def __init__(self, committed: Callable[[CommitResult], None]) -> None:
        self.in_flight = False
        self._committed = committed

    def commit(self, consumer: Consumer, offsets: list[TopicPartition]) -> CommitResult:
        try:
            answers = consumer.commit(offsets=offsets, asynchronous=False)
        except KafkaException as failure:
            return _classify(failure.args[0], [])
        return _classify(None, answers)

    def start(self, consumer: Consumer, offsets: list[TopicPartition]) -> None:
        self.in_flight = True
        try:
            consumer.commit(offsets=offsets, asynchronous=True)
        except KafkaException as failure:
            self.answer(failure.args[0], [])

    def answer(self, error: KafkaError | None, answers: list[TopicPartition]) -> None:
        """Pass on the outcome of the asynchronous commit, as the client's `on_commit` gives it."""
        self.in_flight = False
        self._committed(_classify(error, answers))

    def abandon(self) -> None:
        """Report the commit in flight, if any, as failed, because its client is closing."""
        if self.in_flight:
            self.in_flight = False
            self._committed(CommitResult.FAILED)


def _classify(error: KafkaError | None, answers: list[TopicPartition]) -> CommitResult:
    errors = [each for each in (error, *(a.error for a in answers)) if each is not None]
    codes = {each.code() for each in errors}
    if not codes:
        return CommitResult.STORED
    if KafkaError.OFFSET_METADATA_TOO_LARGE in codes:
        return CommitResult.TOO_LARGE
    if codes <= _REBALANCING:
        return CommitResult.REBALANCING
    warn("Kafka did not accept a commit", errors[0])
    return CommitResult.FAILED
