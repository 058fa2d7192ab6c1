"""The retry stage: holds a delivery until it is due, then hands it back to its send topic."""

import time

from pabal.consumer import Record, RetryAfter
from pabal.delivery.dispatch import Dispatcher
from pabal.domain.messages import Delivery
from pabal.framework.records import value_of
from pabal.framework.wiring import Wiring
from pabal.log import Produce


class RetryStage:
    def __init__(self, wiring: Wiring) -> None:
        self._topics = wiring.topics
        self._dispatcher = Dispatcher(wiring.settings)

    async def handle(self, record: Record[Delivery]) -> Produce:
        delivery = value_of(record)
        wait = delivery.not_before - time.time()
        if wait > 0:
            raise RetryAfter(wait)
        if self._dispatcher.has_route(delivery):
            return self._topics.to_send(delivery)
        # Finding a renamed provider's successor needs the database, which this stage never uses.
        return self._topics.to_park(delivery)
