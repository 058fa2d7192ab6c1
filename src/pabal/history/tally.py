"""Works out what new events change: a message's status, the rollups and usage."""

from collections.abc import Collection

from sqlalchemy import Connection

from pabal.domain.event_columns import StepColumns
from pabal.domain.events import AcceptedMessage, DeliveryEvent
from pabal.history.rollups import RollupChanges
from pabal.history.rows import identity
from pabal.history.timeline import outcome_of
from pabal.infra.sql.backend import SqlBackend
from pabal.usage.rules import BillingCalendar, UsageChanges
from pabal.usage.store import add_usage


class HistoryTally:
    """What one transaction adds to the counts, for messages in rows and in blocks alike."""

    def __init__(self, test_callers: Collection[str]) -> None:
        self.rollups = RollupChanges(test_callers)
        self._usage = UsageChanges()

    def add(
        self,
        message: AcceptedMessage | None,
        before: str | None,
        old: list[DeliveryEvent],
        arrived: list[DeliveryEvent],
    ) -> tuple[list[DeliveryEvent], str | None]:
        """Count one message's events. Return those that are not among `old`, and its status.

        `message` is None if its events came first. `before` is None if it is new.
        """
        new = _unseen(arrived, old) if old or len(arrived) > 1 else arrived
        if new:
            self.rollups.count_steps(old, new)
            self._usage.add_pushes(old, new)
        if message is None:
            return new, None
        every = old + new
        outcome = outcome_of(message, every)
        status = str(outcome[0])
        if message.campaign:
            self.rollups.count_reason(message, *outcome, 1)
            if before and old:
                self.rollups.count_reason(message, *outcome_of(message, old), -1)
        self.rollups.count_message(message, before, status, old if before else [], every)
        return new, status

    def add_sends(self, sends: StepColumns) -> None:
        """Count successful calls, each of which is the only event of its delivery."""
        if sends:
            self.rollups.count_lone_steps(sends)
            self._usage.add_sent_pushes(sends)

    def store(self, backend: SqlBackend, connection: Connection, calendar: BillingCalendar) -> None:
        """Write the changes. Call it last in a transaction: it locks rows that all writers need."""
        self.rollups.store(backend, connection)
        add_usage(backend, connection, self._usage, calendar)


def _unseen(arrived: list[DeliveryEvent], old: list[DeliveryEvent]) -> list[DeliveryEvent]:
    first_copies = {identity(event): event for event in reversed(arrived)}
    for event in old:
        first_copies.pop(identity(event), None)
    return list(first_copies.values())
