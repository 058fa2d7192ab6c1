"""Adds a batch of events to history, and updates the statuses and counts that follow from them.

Messages are split into shards, and a writer locks its shard. So it can tell which events are new,
and compute a message's status from all of its events, whichever writers stored them.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Collection, Sequence

from pabal.domain.events import AcceptedMessage, DeliveryEvent
from pabal.domain.ids import marker_bucket
from pabal.history.erasure import EraseRelated, reject_erased
from pabal.history.retention import RetentionCutoff
from pabal.history.rollups import RollupChanges
from pabal.history.rows import HistoryRows, by_message, identity, searched_recipient
from pabal.history.tables import ERASED
from pabal.history.timeline import status_of
from pabal.infra.sql.columns import first_id_at, is_storable_id, label_digest
from pabal.keys.store import callers_in_test_mode
from pabal.usage.rules import BillingCalendar, UsageChanges
from pabal.usage.store import add_usage

logger = logging.getLogger(__name__)

_BUCKETS_TOGETHER = 16
"""So that a batch of a few thousand needs one or two transactions, and not one for every shard."""


def in_shards(
    accepted: Sequence[AcceptedMessage], arrived: Sequence[DeliveryEvent], count: int
) -> list["HistoryWrite"]:
    """Split a batch into one write for each of `count` shards. Damaged ids are left out.

    The writes come in no fixed order, so that writers do not all queue for the same shard.
    """
    new, theirs = {message.id: message for message in reversed(accepted)}, by_message(arrived)
    keys = new | theirs
    shards = defaultdict(list)
    for key in filter(is_storable_id, keys):
        shards[int(marker_bucket(key), 16) // _BUCKETS_TOGETHER % count].append(key)
    if damaged := len(keys) - sum(map(len, shards.values())):
        logger.warning("events with damaged ids are left out", extra={"count": damaged})
    return [
        HistoryWrite(
            shard,
            {k: new[k] for k in some if k in new},
            {k: theirs[k] for k in some if k in theirs},
        )
        for shard, some in shards.items()
    ]


class HistoryWrite:
    """One transaction's worth of new messages and events, all in one shard."""

    def __init__(
        self,
        shard: int,
        accepted: dict[str, AcceptedMessage],
        arrived: dict[str, list[DeliveryEvent]],
    ) -> None:
        self._shard = shard
        self._messages = accepted
        self._steps = arrived
        self._recipients = {key: searched_recipient(message) for key, message in accepted.items()}
        self._rollup_changes = RollupChanges()
        self._usage = UsageChanges()
        self._new_steps: list[DeliveryEvent] = []
        self._new_statuses: list[tuple[str, str, int | None]] = []
        self._moved: defaultdict[str, list[str]] = defaultdict(list)

    def write(
        self,
        retention: RetentionCutoff,
        erase_related: EraseRelated,
        calendar: BillingCalendar,
        rows: HistoryRows,
    ) -> None:
        rows.backend.lock_history(rows.connection, self._shard)
        self._rollup_changes = RollupChanges(callers_in_test_mode(rows.connection, self._callers()))
        before = rows.statuses(self._ids())
        self._drop_known_and_old(rows, before, retention)
        self._leave_out(
            reject_erased(
                rows, self._messages.values(), self._recipients, time.time(), erase_related
            )
        )
        touched = sorted(self._ids())
        known = rows.messages([key for key in self._steps if key in before])
        earlier = rows.steps(touched)
        for key in touched:
            message = known.get(key) or self._messages.get(key)
            self._fold(message, before.get(key), earlier.get(key, []), self._steps.get(key, []))
        self._store(rows)
        add_usage(rows.backend, rows.connection, self._usage, calendar)

    def _ids(self) -> list[str]:
        return list(self._messages | self._steps)

    def _callers(self) -> set[str]:
        of_steps = {caller for steps in self._steps.values() if (caller := steps[0].caller)}
        return of_steps | {message.caller for message in self._messages.values()}

    def _leave_out(self, keys: Collection[str]) -> None:
        for key in keys:
            self._messages.pop(key, None)
            self._steps.pop(key, None)

    def _drop_known_and_old(
        self, rows: HistoryRows, before: dict[str, str], retention: RetentionCutoff
    ) -> None:
        """Drop replayed messages that are already stored, were erased, or are past retention."""
        self._leave_out([key for key, status in before.items() if status == ERASED])
        self._messages = {key: m for key, m in self._messages.items() if key not in before}
        oldest = first_id_at(retention.cutoff)
        too_old = {key for key in self._ids() if key < oldest and key not in before}
        self._leave_out(too_old - {key for key, m in self._messages.items() if retention.spares(m)})

    def _fold(
        self,
        message: AcceptedMessage | None,
        before: str | None,
        old: list[DeliveryEvent],
        arrived: list[DeliveryEvent],
    ) -> None:
        new = _unseen(arrived, old) if old or len(arrived) > 1 else arrived
        if new:
            self._new_steps += new
            self._rollup_changes.count_steps(old, new)
            self._usage.add_pushes(old, new)
        if message is None:  # Its steps came first.
            return
        every = old + new
        status = str(status_of(message, every))
        self._rollup_changes.count_message(message, before, status, old if before else [], every)
        if before is None:
            self._new_statuses.append((message.id, status, label_digest(message.caller)))
        elif status != before:
            self._moved[status].append(message.id)

    def _store(self, rows: HistoryRows) -> None:
        keys = sorted(self._messages)
        rows.add_messages([self._messages[key] for key in keys], map(self._recipients.get, keys))
        rows.add_steps(self._new_steps)
        rows.add_statuses(self._new_statuses)
        for status, moved in self._moved.items():
            rows.set_status(moved, status)
        self._rollup_changes.store(rows.backend, rows.connection)


def _unseen(arrived: list[DeliveryEvent], old: list[DeliveryEvent]) -> list[DeliveryEvent]:
    first_copies = {identity(event): event for event in reversed(arrived)}
    for event in old:
        first_copies.pop(identity(event), None)
    return list(first_copies.values())
