"""Adds a batch of events to history, and updates the statuses and counts that follow from them.

Messages are split into shards, and a writer locks its shard. So it can tell which events are new,
and compute a message's status from all of its events, whichever writers stored them.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pabal.domain.event_columns import EventColumns, MessageColumns, StepColumns
from pabal.domain.events import AcceptedMessage, DeliveryEvent
from pabal.domain.ids import marker_bucket
from pabal.framework.event_records import FEWEST_IN_COLUMNS
from pabal.history.block_writer import BlockWrite
from pabal.history.blocks import KEY_DIGITS, MessageBlock, block_of
from pabal.history.erasure import EraseRelated, accepted_before_erasure, reject, reject_erased
from pabal.history.retention import RetentionCutoff
from pabal.history.rows import HistoryRows, by_message, searched_recipient
from pabal.history.tables import ERASED
from pabal.history.tally import HistoryTally
from pabal.infra.sql.columns import first_id_at, is_storable_id, label_digest
from pabal.keys.store import callers_in_test_mode
from pabal.usage.rules import BillingCalendar

logger = logging.getLogger(__name__)

_BUCKETS_TOGETHER = 16
"""So that a batch of a few thousand needs one or two transactions, and not one for every shard."""


class Arrivals(NamedTuple):
    """Events to store. Only those that came as columns can begin a block."""

    accepted: Sequence[AcceptedMessage]
    steps: Sequence[DeliveryEvent]
    accepted_columns: MessageColumns = EventColumns.of(AcceptedMessage, ())
    step_columns: StepColumns = EventColumns.of(DeliveryEvent, ())

    @property
    def size(self) -> int:
        in_columns = len(self.accepted_columns) + len(self.step_columns)
        return len(self.accepted) + len(self.steps) + in_columns


@dataclass(slots=True)
class _BlockArrivals:
    """One block's share of `Arrivals`, with the places of its events in the columns."""

    accepted: list[AcceptedMessage] = field(default_factory=list)
    steps: list[DeliveryEvent] = field(default_factory=list)
    accepted_places: Sequence[int] = ()
    step_places: Sequence[int] = ()


def in_shards(arrivals: Arrivals, count: int) -> list["HistoryWrite"]:
    """Split a batch into one write for each of `count` shards. Damaged ids are left out.

    The writes come in no fixed order, so that writers do not all queue for the same shard.
    """
    blocks: defaultdict[str, _BlockArrivals] = defaultdict(_BlockArrivals)
    damaged = 0
    for message in arrivals.accepted:
        if is_storable_id(message.id):
            blocks[message.id[:KEY_DIGITS]].accepted.append(message)
        else:
            damaged += 1
    for step in arrivals.steps:
        if is_storable_id(step.message_id):
            blocks[step.message_id[:KEY_DIGITS]].steps.append(step)
        else:
            damaged += 1
    for prefix, places in _places_by_block(arrivals.accepted_columns.ids).items():
        blocks[prefix].accepted_places = places
    for prefix, places in _places_by_block(arrivals.step_columns.ids).items():
        blocks[prefix].step_places = places
    shards: defaultdict[int, dict[str, _BlockArrivals]] = defaultdict(dict)
    for prefix, theirs in blocks.items():
        if is_storable_id(key := block_of(prefix)):
            shards[int(marker_bucket(key), 16) // _BUCKETS_TOGETHER % count][key] = theirs
        else:
            damaged += len(theirs.accepted_places) + len(theirs.step_places)
    if damaged:
        logger.warning("events with damaged ids are left out", extra={"count": damaged})
    return [HistoryWrite(shard, arrivals, some) for shard, some in shards.items()]


def _places_by_block(message_ids: Iterable[str]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, key in enumerate(message_ids):
        places[key[:KEY_DIGITS]].append(place)
    return places


class HistoryWrite:
    """One transaction's worth of new messages and events, all in one shard."""

    def __init__(self, shard: int, arrivals: Arrivals, blocks: dict[str, _BlockArrivals]) -> None:
        self._shard = shard
        self._arrivals = arrivals
        self._blocks = blocks

    def write(
        self,
        retention: RetentionCutoff,
        erase_related: EraseRelated,
        calendar: BillingCalendar,
        rows: HistoryRows,
    ) -> None:
        rows.backend.lock_history(rows.connection, self._shard)
        tally = HistoryTally(callers_in_test_mode(rows.connection, self._callers()))
        blocks = self._blocks_to_write(rows)
        if writes := [self._block_write(block, retention) for block in blocks.values()]:
            _reject_erased_in_blocks(rows, writes, erase_related)
            for write in writes:
                write.write(tally, rows.blocks)
            rows.blocks.flush()
        if others := [theirs for key, theirs in self._blocks.items() if key not in blocks]:
            self._row_write(others).write(retention, erase_related, tally, rows)
        tally.store(rows.backend, rows.connection, calendar)

    def _callers(self) -> set[str]:
        accepted, steps, accepted_columns, step_columns = self._arrivals
        callers = accepted_columns.distinct("caller") | step_columns.distinct("caller")
        callers.update([message.caller for message in accepted], [step.caller for step in steps])
        return callers - {None}

    def _blocks_to_write(self, rows: HistoryRows) -> dict[str, MessageBlock]:
        """Return the blocks that exist, and a new one wherever enough events came together."""
        blocks = rows.blocks.load(self._blocks)
        new = {
            key
            for key, theirs in self._blocks.items()
            if len(theirs.accepted_places) + len(theirs.step_places) >= FEWEST_IN_COLUMNS
            and key not in blocks
            and (theirs.accepted_places or not theirs.accepted)
        }
        return blocks | {key: MessageBlock(key) for key in new - rows.blocks.begun_in_rows(new)}

    def _block_write(self, block: MessageBlock, retention: RetentionCutoff) -> BlockWrite:
        theirs = self._blocks[block.key]
        accepted = self._arrivals.accepted_columns.at(theirs.accepted_places)
        steps = self._arrivals.step_columns.at(theirs.step_places)
        return BlockWrite(
            block, accepted.extended(theirs.accepted), steps.extended(theirs.steps), retention
        )

    def _row_write(self, blocks: Sequence[_BlockArrivals]) -> "RowWrite":
        accepted = [message for theirs in blocks for message in theirs.accepted]
        places = sorted([place for theirs in blocks for place in theirs.accepted_places])
        accepted += self._arrivals.accepted_columns.at(places).events()
        steps = [step for theirs in blocks for step in theirs.steps]
        places = sorted([place for theirs in blocks for place in theirs.step_places])
        steps += self._arrivals.step_columns.at(places).events()
        return RowWrite({message.id: message for message in reversed(accepted)}, by_message(steps))


def _reject_erased_in_blocks(
    rows: HistoryRows, writes: Sequence[BlockWrite], erase_related: EraseRelated
) -> None:
    refused = accepted_before_erasure(rows, [write.accepted for write in writes if write.accepted])
    reject(rows, refused, time.time(), erase_related)
    by_block = defaultdict(set)
    for message in refused:
        by_block[block_of(message.id)].add(message.id)
    for write in writes:
        if theirs := by_block.get(write.block.key):
            write.erase(theirs)


class RowWrite:
    """New messages and events that each get a row of their own."""

    def __init__(
        self, accepted: dict[str, AcceptedMessage], arrived: dict[str, list[DeliveryEvent]]
    ) -> None:
        self._messages = accepted
        self._steps = arrived

    def write(
        self,
        retention: RetentionCutoff,
        erase_related: EraseRelated,
        tally: HistoryTally,
        rows: HistoryRows,
    ) -> None:
        before = rows.statuses(self._ids())
        self._drop_known_and_old(before, retention)
        recipients = {key: searched_recipient(message) for key, message in self._messages.items()}
        self._leave_out(
            reject_erased(rows, self._messages.values(), recipients, time.time(), erase_related)
        )
        touched = sorted(self._ids())
        known = rows.messages([key for key in self._steps if key in before]) | self._messages
        earlier = rows.steps(touched)
        new_steps, new_statuses, moved = [], [], defaultdict(list)
        for key in touched:
            was = before.get(key)
            new, status = tally.add(
                known.get(key), was, earlier.get(key, []), self._steps.get(key, [])
            )
            new_steps += new
            if status and was is None:
                new_statuses.append((key, status, label_digest(known[key].caller)))
            elif status and status != was:
                moved[status].append(key)
        keys = sorted(self._messages)
        rows.add_messages([self._messages[key] for key in keys], map(recipients.get, keys))
        rows.add_steps(new_steps)
        rows.add_statuses(new_statuses)
        for status, theirs in moved.items():
            rows.set_status(theirs, status)

    def _ids(self) -> list[str]:
        return list(self._messages | self._steps)

    def _leave_out(self, keys: Collection[str]) -> None:
        for key in keys:
            self._messages.pop(key, None)
            self._steps.pop(key, None)

    def _drop_known_and_old(self, before: dict[str, str], retention: RetentionCutoff) -> None:
        """Drop replayed messages that are already stored, were erased, or are past retention."""
        self._leave_out([key for key, status in before.items() if status == ERASED])
        self._messages = {key: m for key, m in self._messages.items() if key not in before}
        oldest = first_id_at(retention.cutoff)
        too_old = {key for key in self._ids() if key < oldest and key not in before}
        self._leave_out(too_old - {key for key, m in self._messages.items() if retention.spares(m)})
