"""Adds new events to one block, working on whole columns for messages that were simply sent."""

from collections import Counter
from collections.abc import Collection, Mapping

from pabal.domain.event_columns import EventColumns, MessageColumns, StepColumns
from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.outcomes import Verdict
from pabal.history.blocks import BlockRows, MessageBlock
from pabal.history.retention import RetentionCutoff
from pabal.history.rows import by_message
from pabal.history.tally import HistoryTally
from pabal.infra.sql.columns import first_id_at

_SENT = str(Status.SENT)
_NOT_SIMPLY_SENT: dict[str, Collection[object]] = {
    "status": set(Status) - {Status.SENT},
    "verdict": {None, *Verdict} - {Verdict.SENT},
    "receipt": {True},
}


class BlockWrite:
    """One block, and the events that arrived for it. Those that are stored already are left out."""

    def __init__(
        self,
        block: MessageBlock,
        accepted: MessageColumns,
        steps: StepColumns,
        retention: RetentionCutoff,
    ) -> None:
        self.block = block
        self.accepted = _first_copies(accepted.without(block.statuses))
        self._steps = steps.without(block.erased())
        self._has_erased = False
        if block.key < first_id_at(retention.cutoff):
            self.accepted = self.accepted.where(map(retention.spares, self.accepted.events()))
            self._steps = self._steps.of_messages({*self.accepted.ids, *block.statuses})

    def erase(self, message_ids: Collection[str]) -> None:
        """Leave only the ids of these newly accepted messages."""
        self.accepted = self.accepted.without(message_ids)
        self._steps = self._steps.without(message_ids)
        self.block.erase(message_ids)
        self._has_erased = True

    def write(self, tally: HistoryTally, rows: BlockRows) -> None:
        block, accepted, arrived = self.block, self.accepted, self._steps
        before, old = block.statuses.copy(), block.steps
        block.messages = EventColumns.joined(AcceptedMessage, [block.messages, accepted])
        every = EventColumns.joined(DeliveryEvent, [old, arrived])
        touched = {*accepted.ids, *arrived.ids}
        eventful = _not_simply_sent(block.messages, every) & touched

        new = arrived.without(eventful)
        tally.add_sends(new)
        self._count_simple(tally, accepted.without(eventful), every.of_messages(touched - eventful))
        if eventful:
            unseen = self._fold(tally, eventful, before, old)
            new = new.extended(unseen)
            every = EventColumns.joined(DeliveryEvent, [old, new])
        block.steps = every

        if self._has_erased:
            rows.replace(block)
            return
        rows.add(block, accepted, new)
        if block.statuses != before:
            rows.set_statuses(block)

    def _count_simple(
        self, tally: HistoryTally, accepted: MessageColumns, sends: StepColumns
    ) -> None:
        """Set the status of messages whose only events, if they have any, are `sends`."""
        block, changes = self.block, tally.rollups
        for (send_at,), some in accepted.groups("send_at").items():
            status = str(Status.SCHEDULED if send_at else Status.ACCEPTED)
            block.statuses.update(dict.fromkeys(some.ids, status))
            changes.count_accepted(some, status)
        if not sends:
            return
        first_at = dict(zip(sends.ids, sends["at"], strict=True))
        if len(first_at) < len(sends):
            first_at = dict(sorted(zip(sends.ids, sends["at"], strict=True), reverse=True))
        sent = block.messages.of_messages(first_at)
        sent = sent.with_column("before", list(map(block.statuses.get, sent.ids)))
        for (status,), some in sent.groups("before").items():
            if status != _SENT:
                changes.count_sent(some, status, first_at)
                block.statuses.update(dict.fromkeys(some.ids, _SENT))

    def _fold(
        self, tally: HistoryTally, keys: set[str], before: Mapping[str, str], old: StepColumns
    ) -> list[DeliveryEvent]:
        """Set these messages' statuses one at a time, and return their events that are new."""
        messages = {each.id: each for each in self.block.messages.of_messages(keys).events()}
        earlier = by_message(old.of_messages(keys).events())
        arrived = by_message(self._steps.of_messages(keys).events())
        unseen = []
        for key in sorted(keys):
            new, status = tally.add(messages.get(key), before.get(key), earlier[key], arrived[key])
            unseen += new
            if status:
                self.block.statuses[key] = status
        return unseen


def _first_copies(messages: MessageColumns) -> MessageColumns:
    if len(set(messages.ids)) == len(messages):
        return messages
    places = {key: place for place, key in reversed(list(enumerate(messages.ids)))}
    return messages.at(sorted(places.values()))


def _not_simply_sent(messages: MessageColumns, steps: StepColumns) -> set[str]:
    """Return the messages with any event but one successful call for each of their deliveries."""
    found: set[str] = set()
    if not steps:
        return found
    for name, others in _NOT_SIMPLY_SENT.items():
        found.update(steps.matching(name, others.__contains__).ids)
    deliveries = steps.distinct("delivery_id")
    if len(deliveries) < len(steps) or 0 in deliveries:
        counted = Counter(zip(steps.ids, steps["delivery_id"], strict=True))
        found.update(key for (key, delivery), count in counted.items() if count > 1 or not delivery)
    if len(steps.distinct("channel") | messages.distinct("channel")) > 1:
        channels = dict(zip(messages.ids, messages["channel"], strict=True))
        pairs = zip(steps.ids, steps["channel"], strict=True)
        found.update(key for key, channel in pairs if channels.get(key) != channel)
    return found
