"""`redrive`: sends dead letters back to the partitions that they came from.

A topic's records cannot be removed one by one, so progress is kept as the commits of a group,
`pabal.redrive.TOPIC`. The other commands work on that group too.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from pabal.consumer import offset_map
from pabal.consumer.commands import CommandRefused
from pabal.consumer.inspection import starting_state
from pabal.consumer.offset_map import OffsetMap
from pabal.consumer.record import ORIGIN_PREFIX, without_origin
from pabal.log.interface import Checkpoint, LogMessage, Partition, Produce
from pabal.log.kafka.group_editor import KafkaGroupEditor

_REMARKS_SHOWN = 10


class _CannotRedrive(Exception):
    """This dead letter can never be sent back."""


@dataclass
class Redrive:
    """One run over the dead letters that `topic` holds at its start.

    `to` replaces each record's own topic. A run that is interrupted can send a batch twice.
    """

    kafka: KafkaGroupEditor
    topic: str
    to: str | None
    limit: int | None
    dry_run: bool
    _sent: Counter[str] = field(default_factory=Counter)
    _passed_over: list[str] = field(default_factory=list)

    @property
    def group(self) -> str:
        return f"pabal.redrive.{self.topic}"

    def run(self) -> str:
        """Send the dead letters that no earlier run has sent, and return what was done."""
        if self.to == self.topic:
            raise CommandRefused("--to must not be the dead-letter topic itself")
        extents = self.kafka.extents({self.topic, self.to or self.topic})
        for topic in (self.topic, self.to or self.topic):
            if Partition(topic, 0) not in extents:
                raise CommandRefused(f"there is no topic {topic!r}")
        checkpoints = self.kafka.checkpoints(self.group)
        for partition, extent in sorted(extents.items()):
            if partition.topic == self.topic:
                state, _ = starting_state(checkpoints.get(partition), extent)
                self._redrive_partition(partition, state, extent)
        return self._summary()

    def _redrive_partition(self, partition: Partition, state: OffsetMap, extent: range) -> None:
        offsets = range(max(state.base, extent.start), extent.stop)
        for batch in self.kafka.read(self.group, partition, offsets):
            unsent = [each for each in batch if not _is_done(state, each.offset())]
            # Those that cannot be sent back do not count, so a limit may take several rounds.
            while unsent and self._sent.total() != self.limit:
                count = len(unsent) if self.limit is None else self.limit - self._sent.total()
                self._redrive_batch(partition, state, unsent[:count])
                del unsent[:count]
            if self._sent.total() == self.limit:
                return

    def _redrive_batch(
        self, partition: Partition, state: OffsetMap, messages: Sequence[LogMessage]
    ) -> None:
        name = f"{partition.topic}[{partition.number}]"
        offsets, records = [], []
        for message in messages:
            try:
                records.append(self._original(message))
                offsets.append(message.offset())
            except _CannotRedrive as reason:
                self._passed_over.append(f"{name}@{message.offset()}: {reason}")
        failures = {} if self.dry_run else self.kafka.produce(records)
        first = min(failures, default=len(records))
        self._sent.update(record.topic for record, _ in records[:first])
        self._save(partition, state, offsets[first] if failures else messages[-1].offset() + 1)
        if failures:
            raise CommandRefused(
                f"stopped after {self._sent.total()} records: {name}@{offsets[first]} could not be"
                f" written to {records[first][0].topic}: {failures[first]}"
            )

    def _original(self, message: LogMessage) -> tuple[Produce, int | None]:
        """Return the record to write for a dead letter, and its partition."""
        added = dict(message.headers() or ())
        try:
            topic, number, offset = (
                (added.get(ORIGIN_PREFIX + name) or b"").decode()
                for name in ("topic", "partition", "offset")
            )
            origin, origin_offset = Partition(topic, int(number)), int(offset)
        except ValueError:
            raise _CannotRedrive("its headers do not say where it came from") from None
        if ORIGIN_PREFIX + "stub" in added:
            extent = self.kafka.extents([topic]).get(origin, range(0))
            found = origin_offset in extent and self.kafka.read_one(
                self.group, origin, origin_offset
            )
            if not found:
                raise _CannotRedrive("it is a stub, and its record has been deleted")
            message = found
        record = Produce(self.to or topic, message.value(), message.key(), without_origin(message))
        return record, None if self.to else origin.number

    def _save(self, partition: Partition, state: OffsetMap, position: int) -> None:
        """Commit that everything below `position` has been sent, keeping later skips."""
        if not self.dry_run:
            done = tuple((max(start, position), end) for start, end in state.done if end > position)
            text = offset_map.encode(OffsetMap(position, done))
            self.kafka.commit(self.group, {partition: Checkpoint(position, text)})

    def _summary(self) -> str:
        verb = "Would send" if self.dry_run else "Sent"
        lines = [f"{verb} {count} to {topic}." for topic, count in sorted(self._sent.items())]
        if passed_over := self._passed_over:
            lines.append(f"{len(passed_over)} cannot be sent back:")
            lines += [f"  {remark}" for remark in passed_over[:_REMARKS_SHOWN]]
        return "\n".join(lines) or f"{self.topic} has no dead letters that have not been sent back."


def _is_done(state: OffsetMap, offset: int) -> bool:
    return any(start <= offset < end for start, end in state.done)
