"""Copies what is under way from the embedded files: queued records, markers, idempotency keys."""

import asyncio
import math
import sqlite3
import time
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

from pabal.consumer.inspection import starting_state
from pabal.consumer.offset_map import OffsetMap
from pabal.infra.state.embedded import live_markers, live_reservations
from pabal.infra.state.redis import RedisState
from pabal.log import Log, Produce, Topic
from pabal.log.embedded import tables
from pabal.log.interface import Checkpoint

T = TypeVar("T")

_AT_ONCE = 1000
_BYTES_AT_ONCE = 8 << 20


async def copy_state(source: sqlite3.Connection, target: RedisState) -> None:
    """Copy the dedup markers and idempotency keys. Repeating it is harmless."""
    now = time.time()
    for markers in _in_batches(live_markers(source, now)):
        await target.write_markers(markers)
    for keys in _in_batches(live_reservations(source, now)):
        await asyncio.gather(
            *(target.reserve_digest(key, value, math.ceil(end - now)) for key, value, end in keys)
        )


async def copy_queued(source: sqlite3.Connection, target: Log, prefix: str, retention: int) -> int:
    """Append, in their order, the records that the stages have not finished. Returns how many.

    Some finished ones may be among them, as after a crash. Dedup markers absorb those.
    """
    commits = _commits(source, prefix)
    existing, count = await target.topic_names(), 0
    for topic, end in tables.end_offsets(source).items():
        extent = range(tables.start_offset(source, topic), end)
        state, _ = starting_state(commits.get(topic), extent)
        for records in _unfinished(source, topic, state):
            if topic not in existing:  # Its provider has left the settings, and may come back.
                await target.create_topics([Topic(topic, retention)])
                existing.append(topic)
            await target.append(records)
            count += len(records)
    return count


def _commits(source: sqlite3.Connection, prefix: str) -> dict[str, Checkpoint]:
    """Return the commit of each topic, by the one stage that reads it."""
    return {
        topic: checkpoint
        for group in tables.group_names(source)
        if group.startswith(f"{prefix}.")
        for topic, checkpoint in tables.checkpoints(source, group).items()
    }


def _unfinished(
    source: sqlite3.Connection, topic: str, state: OffsetMap
) -> Iterator[list[Produce]]:
    position = state.base
    while stored := tables.read(source, topic, position, _AT_ONCE, _BYTES_AT_ONCE):
        position = stored[-1].offset() + 1
        if wanted := [each for each in stored if not _is_finished(state, each.offset())]:
            yield [Produce(topic, each.value(), each.key(), each.headers()) for each in wanted]


def _is_finished(state: OffsetMap, offset: int) -> bool:
    """Say whether the map proves a record finished. In a backlog's span, it may be of that key."""
    index = bisect_right(state.done, offset, key=lambda done: done[0])
    is_listed = index > 0 and offset < state.done[index - 1][1]
    return is_listed and not any(each.start <= offset < each.end for each in state.backlogs)


def _in_batches(items: Iterator[T]) -> Iterator[list[T]]:
    while batch := list(islice(items, _AT_ONCE)):
        yield batch
