"""Pre-aggregated counts, kept by the history writer so that statistics never scan messages."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import Any

import msgspec
from sqlalchemy import BigInteger, ColumnElement, Connection, cast, func, select

from pabal.domain import ids
from pabal.domain.event_columns import EventColumns, MessageColumns, StepColumns
from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.outcomes import Verdict
from pabal.history.stats import STEPS, Dimension, Stats, facts_of, summary
from pabal.history.tables import campaign_counts, campaign_reasons, rollups, sends
from pabal.history.timeline import conclusions
from pabal.holds.rules import Selector
from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import as_json, escape, label_digest

_LONGEST_PROVIDER = 64
_MICROSECONDS = 1_000_000


class RollupChanges:
    """What one transaction changes in the counts. Statistics leave out `test_callers`."""

    def __init__(self, test_callers: Collection[str] = ()) -> None:
        self._test_callers = test_callers
        self._accepted: Counter[tuple[int, str, str]] = Counter()
        self._lone_steps: list[StepColumns] = []
        self._steps: list[DeliveryEvent] = []
        self._concluding: list[DeliveryEvent] = []
        self._concluded_before: list[DeliveryEvent] = []
        self._campaigns: Counter[tuple[str, int, str]] = Counter()
        self._reasons: Counter[tuple[str, int, str, str]] = Counter()
        self._sends: defaultdict[tuple[Any, ...], list[int]] = defaultdict(list)

    def count_steps(self, old: list[DeliveryEvent], new: list[DeliveryEvent]) -> None:
        """Count one message's new events, given those that were already counted.

        A new event can undo a count, as when `sent` replaces an `expired` that a replay reported.
        """
        if new and new[0].caller in self._test_callers:
            return
        self._steps += new
        self._concluding += conclusions(old + new)
        if old:
            self._concluded_before += conclusions(old)

    def count_message(
        self,
        message: AcceptedMessage,
        before: str | None,
        status: str,
        old: list[DeliveryEvent],
        every: list[DeliveryEvent],
    ) -> None:
        """Count a message's acceptance, its change of status, and its first successful send.

        `before` is None for a new message. `old` are the events that it was last counted with.
        """
        if before is None and message.caller not in self._test_callers:
            self._accepted[int(ids.accepted_at(message.id)), message.lane, message.channel] += 1
        if message.campaign and status != before:
            self.move(message, before, status)
        if every and (at := _sent_at(every)) is not None and not (old and _sent_at(old)):
            key = int(at), message.lane, message.caller, message.template, message.campaign
            self._sends[key].append(int(at % 1 * _MICROSECONDS))

    def count_lone_steps(self, steps: StepColumns) -> None:
        """Count new events that each end a delivery which has no other."""
        self._lone_steps.append(steps.matching("caller", self._is_counted))

    def count_accepted(self, messages: MessageColumns, status: str) -> None:
        """Count new messages of one block that all begin with this status."""
        second = int(ids.accepted_at(messages.ids[0]))
        counted = messages.counts("lane", "channel", "caller", "campaign")
        for (lane, channel, caller, campaign), count in counted.items():
            if self._is_counted(caller):
                self._accepted[second, lane, channel] += count
            if campaign:
                self._campaigns[campaign, second, status] += count

    def count_sent(
        self, messages: MessageColumns, before: str, sent_at: Mapping[str, float]
    ) -> None:
        """Count the first successful send of messages of one block, whose status was `before`."""
        second = int(ids.accepted_at(messages.ids[0]))
        for labels, some in messages.groups("lane", "caller", "template", "campaign").items():
            if campaign := labels[-1]:
                self._campaigns[campaign, second, before] -= len(some)
                self._campaigns[campaign, second, str(Status.SENT)] += len(some)
            for whole, times in groupby(sorted(map(sent_at.__getitem__, some.ids)), int):
                self._sends[whole, *labels] += [int((at - whole) * _MICROSECONDS) for at in times]

    def move(self, message: AcceptedMessage, before: str | None, status: str | None) -> None:
        """Move a campaign's message from one status count to another. None means no count."""
        if campaign := message.campaign:
            second = int(ids.accepted_at(message.id))
            if before:
                self._campaigns[campaign, second, before] -= 1
            if status:
                self._campaigns[campaign, second, status] += 1

    def count_reason(
        self, message: AcceptedMessage, status: Status, reason: str | None, change: int
    ) -> None:
        """Add a campaign's message to the count of its reason, or with -1 take it out."""
        if reason and message.campaign:
            second = int(ids.accepted_at(message.id))
            self._reasons[message.campaign, second, str(status), escape(reason)] += change

    def store(self, backend: SqlBackend, connection: Connection) -> None:
        """Write the changes. Call it last in a transaction: it locks rows that all writers need."""
        if changes := self._rollups():
            backend.add_counts(connection, rollups, changes)
        if moves := [(label_digest(c), *rest, n) for (c, *rest), n in self._campaigns.items()]:
            backend.add_counts(connection, campaign_counts, moves)
        if reasons := [(label_digest(c), *rest, n) for (c, *rest), n in self._reasons.items() if n]:
            backend.add_counts(connection, campaign_reasons, reasons)
        if sent := [
            (second, lane, *map(label_digest, labels), len(offsets), as_json(offsets))
            for (second, lane, *labels), offsets in self._sends.items()
        ]:
            backend.insert(connection, sends, sent)

    def _is_counted(self, caller: str | None) -> bool:
        return caller not in self._test_callers

    def _rollups(self) -> list[tuple[object, ...]]:
        lone = EventColumns.joined(DeliveryEvent, self._lone_steps)
        steps, concluding, concluded_before = (
            EventColumns.of(DeliveryEvent, events)
            for events in (self._steps, self._concluding, self._concluded_before)
        )
        facts = facts_of(lone, lone)
        facts.update(facts_of(steps, concluding))
        facts.subtract(facts_of(lone.at(()), concluded_before))
        for (second, lane, channel), count in self._accepted.items():
            facts[second // STEPS[0], lane, channel, None, None, "accepted", ""] += count
        changes: Counter[tuple[object, ...]] = Counter()
        for (slot, lane, channel, provider, carrier, measure, value), count in facts.items():
            vendor = escape(provider or "")[:_LONGEST_PROVIDER]
            what = lane, channel, vendor, carrier or "", measure, str(value)
            for step in STEPS:
                changes[step, slot * STEPS[0] // step * step, *what] += count
        return [(*key, count) for key, count in changes.items() if count]


def _sent_at(steps: list[DeliveryEvent]) -> float | None:
    first = None
    for step in steps:
        if step.verdict is Verdict.SENT and (first is None or step.at < first):
            first = step.at
    return first


def _total(column: ColumnElement[int]) -> ColumnElement[int]:
    return cast(func.sum(column), BigInteger)


def read_stats(
    backend: SqlBackend,
    span: range,
    by: Sequence[Dimension],
    only: Mapping[Dimension, str],
    overdue: Sequence[Sequence[Any]],
    connection: Connection,
) -> Stats:
    c = rollups.c
    groups = c["start", *by, "measure", "value"]
    query = select(*groups, _total(c.total)).group_by(*groups).having(_total(c.total) > 0)
    query = query.where(c.step == span.step, c.start >= span.start, c.start < span.stop)
    query = query.where(*(c[name] == escape(value) for name, value in only.items()))
    late = [(*group, "receipts", "overdue", count) for *group, count in overdue]
    rows = [*backend.select_all(connection, query), *late]
    return summary(rows, by, span.start, span.stop, span.step)


def read_campaign(campaign: str, connection: Connection) -> dict[Status, int]:
    c = campaign_counts.c
    query = select(c.status, _total(c.total)).where(c.campaign_digest == label_digest(campaign))
    rows = connection.execute(query.group_by(c.status))
    return {Status(status): count for status, count in rows if count}


def read_campaign_reasons(campaign: str, connection: Connection) -> dict[tuple[Status, str], int]:
    c = campaign_reasons.c
    query = select(c.status, c.reason, _total(c.total)).group_by(c.status, c.reason)
    rows = connection.execute(query.where(c.campaign_digest == label_digest(campaign)))
    return {(Status(status), reason): count for status, reason, count in rows if count > 0}


def campaign_span(campaign: str, connection: Connection) -> tuple[int, int]:
    """Return the range of seconds within which all of a campaign's messages were accepted."""
    c = campaign_counts.c
    query = select(func.min(c.second), func.max(c.second) + 1)
    first, end = connection.execute(query.where(c.campaign_digest == label_digest(campaign))).one()
    return first or 0, end or 0


def count_sent(
    selector: Selector, since: float, split: float, until: float, connection: Connection
) -> tuple[int, int]:
    """Count the selected messages sent from `since` to `split`, and from then to `until`.

    Whole seconds are summed. Single send times are read only in the three boundary seconds.
    """
    c = sends.c
    labels = {name: getattr(selector, name) for name in ("caller", "template", "campaign")}
    selected = [c[f"{name}_digest"] == label_digest(text) for name, text in labels.items() if text]
    selected += [c.lane == selector.lane] if selector.lane else []
    edges = first, middle, last = int(since), int(split), int(until)
    is_after = (c.second > middle).label("is_after")
    whole = select(is_after, _total(c.total)).group_by(is_after).where(*selected)
    whole = whole.where(c.second.between(first, last), c.second.not_in(edges))
    counts = Counter({bool(after): count for after, count in connection.execute(whole)})
    at_edges = select(c.second, c.microseconds).where(c.second.in_(edges), *selected)
    for second, offsets in connection.execute(at_edges):
        times = (second + offset / _MICROSECONDS for offset in msgspec.json.decode(offsets))
        counts.update(at >= split for at in times if since <= at <= until)
    return counts[False], counts[True]
