"""The retry stage: holds a delivery until it is due, then hands it back to its send topic."""

import time

from pabal.consumer import Record, RetryAfter
from pabal.domain.messages import Delivery
from pabal.log import Produce
from pabal.pipeline.records import value_of
from pabal.pipeline.topics import Topics


class RetryStage:
    def __init__(self, topics: Topics) -> None:
        self._topics = topics

    async def handle(self, record: Record[Delivery]) -> Produce:
        delivery = value_of(record)
        wait = delivery.not_before - time.time()
        if wait > 0:
            raise RetryAfter(wait)
        return self._topics.to_send(delivery)
