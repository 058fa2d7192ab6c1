"""`skip`: gives up one record, and keeps what the offset map says of all the others."""

from datetime import UTC, datetime

from pabal.consumer import offset_map
from pabal.consumer.backlog import digest_of
from pabal.consumer.commands import CommandRefused
from pabal.consumer.commands.offsets import no_such_group
from pabal.consumer.inspection import starting_state
from pabal.consumer.offset_map import BacklogKind, OffsetMap
from pabal.consumer.record import message_as_dead_letter
from pabal.log.interface import Checkpoint, LogMessage, Partition
from pabal.log.kafka.group_editor import KafkaGroupEditor

_KEY_SHOWN = 100


def skip(
    kafka: KafkaGroupEditor,
    group: str,
    partition: Partition,
    offset: int,
    *,
    dead_letters: str | None,
    dry_run: bool,
) -> str:
    """Mark a record as finished in a stopped group's commit, and return what was done."""
    if not dry_run:
        kafka.require_stopped(group)
    if not (checkpoints := kafka.checkpoints(group)):
        raise no_such_group(group)
    name = f"{partition.topic}[{partition.number}]"
    extent = kafka.extents([partition.topic]).get(partition)
    if extent is None or not any(each.topic == partition.topic for each in checkpoints):
        raise CommandRefused(f"group {group!r} does not read {name}")
    if offset not in extent or not (message := kafka.read_one(group, partition, offset)):
        raise CommandRefused(f"{name} has no record at offset {offset}")
    before, _ = starting_state(checkpoints.get(partition), extent)
    try:
        after = before.with_finished(offset)
    except ValueError as error:
        raise CommandRefused(f"{name}: {error}") from None
    after = _with_next_of_key(kafka, group, partition, after, message)
    text = offset_map.encode(after)
    if offset_map.decode(after.base, text).end < after.end:
        raise CommandRefused(
            f"the offset map of {name} has no room for this record: skip an older one first"
        )
    if not dry_run:
        if dead_letters is not None:
            _copy(kafka, partition, message, dead_letters)
        kafka.commit(group, {partition: Checkpoint(after.base, text)})
    written = datetime.fromtimestamp(message.timestamp()[1] / 1000, UTC)
    key = (message.key() or b"")[:_KEY_SHOWN].decode(errors="replace")
    return (
        f"{'Would skip' if dry_run else 'Skipped'} {name}@{offset}"
        f" (key {key!r}, written {written:%Y-%m-%d %H:%M:%S} UTC)"
        f"{f', with a copy in {dead_letters}' if dead_letters else ''}."
        f" The committed offset {'would be' if dry_run else 'is'} {after.base}."
    )


def _with_next_of_key(
    kafka: KafkaGroupEditor, group: str, partition: Partition, state: OffsetMap, skipped: LogMessage
) -> OffsetMap:
    """Move the start of the skipped key's backlog to its next record, so that it can be skipped.

    Only Kafka keys can be followed: other kinds of backlog need the consumer's own functions.
    """
    key, backlogs = skipped.key(), list(state.backlogs)
    for place, backlog in enumerate(backlogs):
        if backlog.digest == digest_of(BacklogKind.KAFKA_KEY, key):
            batches = kafka.read(group, partition, range(backlog.start, backlog.end))
            own = (each.offset() for batch in batches for each in batch if each.key() == key)
            start = next(own, backlog.start)
            records = min(backlog.records, backlog.end - start)
            backlogs[place] = backlog._replace(start=start, records=records)
    return state.without_backlogs().with_backlogs(backlogs)


def _copy(kafka: KafkaGroupEditor, partition: Partition, message: LogMessage, topic: str) -> None:
    copy = message_as_dead_letter(message, partition, topic, "skipped by an operator", attempts=0)
    if failures := kafka.produce([(copy, None)]):
        raise CommandRefused(f"the record could not be copied to {topic}: {failures[0]}")
