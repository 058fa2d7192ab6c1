"""The retry stage: holds a delivery until it is due, then hands it back to its send topic."""

import time

from pabal.consumer import Record, RetryAfter
from pabal.delivery.completion import complete_delivery
from pabal.delivery.dispatch import Dispatcher
from pabal.delivery.records import RecordBuilder
from pabal.delivery.retry.rechecks import RecheckSchedule
from pabal.delivery.schedule.stage import add_schedule
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Delivery
from pabal.domain.policy import MessageFacts
from pabal.domain.tenants import tenant_of
from pabal.framework.records import value_of
from pabal.framework.topics import RETRY_TIERS
from pabal.framework.wiring import Wiring
from pabal.holds.follower import HoldFollower
from pabal.keys.shares import CallerShares
from pabal.log import Produce


class RetryStage:
    def __init__(self, wiring: Wiring) -> None:
        self._records = RecordBuilder(wiring.topics)
        self._dispatcher = Dispatcher(wiring.settings)
        self._holds = wiring.shared(HoldFollower).in_force
        self._rechecks = RecheckSchedule()

    async def handle(self, record: Record[Delivery]) -> Produce | list[Produce]:
        delivery = value_of(record)
        now = time.time()
        if delivery.not_before > now:
            stopped = self._holds.check(MessageFacts(delivery.message), now)
            if isinstance(stopped, FinalOutcome):
                return self._records.to_complete([complete_delivery(delivery, stopped, now)])
            raise RetryAfter(self._rechecks.next_wait(now, delivery.not_before))
        if self._dispatcher.has_route(delivery):
            return self._records.to_send(delivery)
        # Finding a renamed provider's successor needs the database, which this stage never uses.
        return self._records.to_park(delivery)


async def add_retry(wiring: Wiring) -> None:
    """Add a consumer of each lane's retry topics, and the schedule stage for longer waits."""
    for lane in wiring.lanes:
        wiring.consume(
            f"retry.{lane}",
            Delivery,
            topics=[wiring.topics.retry(lane, tier) for tier in RETRY_TIERS],
            handler=RetryStage(wiring).handle,
            ordering="unordered",
            fairness=wiring.shared(CallerShares).fairness(lambda r: tenant_of(r.value.message)),
            concurrency=1000,
        )
    await add_schedule(wiring)
