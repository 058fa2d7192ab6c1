"""`seek`: makes a group handle every record from some time on again."""

from collections.abc import Collection
from datetime import datetime

from pabal.consumer import offset_map
from pabal.consumer.commands import CommandRefused
from pabal.consumer.commands.offsets import no_such_group, table
from pabal.consumer.inspection import measure, starting_state
from pabal.consumer.offset_map import OffsetMap
from pabal.log.interface import Checkpoint
from pabal.log.kafka.group_editor import KafkaGroupEditor


def seek(
    kafka: KafkaGroupEditor,
    group: str,
    time: datetime,
    topics: Collection[str],
    *,
    skip_earlier: bool,
    dry_run: bool,
) -> str:
    """Rewrite a stopped group's commits, for `topics` or else all, and return what was done.

    Unfinished records from before `time` stay unfinished, unless `skip_earlier` gives them up.
    """
    if not dry_run:
        kafka.require_stopped(group)
    if not (old := kafka.checkpoints(group)):
        raise no_such_group(group)
    known = {partition.topic for partition in old}
    if unread := sorted(set(topics) - known):
        raise CommandRefused(f"group {group!r} does not read {', '.join(unread)}")
    extents = kafka.extents(topics or known)
    starts = kafka.offsets_at(list(extents), max(0, round(time.timestamp() * 1000)))
    new = {}
    rows: list[list[object]] = [["topic", "partition", "replay from", "true lag before", "after"]]
    for partition, extent in sorted(extents.items()):
        start = starts.get(partition, extent.stop)
        state, _ = starting_state(old.get(partition), extent)
        state = OffsetMap(start) if skip_earlier else unfinished_from(state, start)
        new[partition] = Checkpoint(state.base, offset_map.encode(state))
        lags = [measure(partition, each.get(partition), extent).true_lag for each in (old, new)]
        rows.append([*partition, start, *lags])
    if not dry_run:
        kafka.commit(group, new)
    verb = "would replay" if dry_run else "will replay"
    return f"{table(rows)}\nGroup {group!r} {verb} from {time.isoformat(timespec='seconds')}."


def unfinished_from(state: OffsetMap, offset: int) -> OffsetMap:
    """Return `state` with every record from `offset` on unfinished, and those below unchanged."""
    if offset <= state.base:
        return OffsetMap(offset)
    done = tuple((start, min(end, offset)) for start, end in state.done if start < offset)
    backlogs = tuple(
        each if each.end <= offset else each._replace(end=offset, records=1)  # count unknown
        for each in state.backlogs
        if each.start < offset
    )
    return OffsetMap(state.base, done, backlogs)
