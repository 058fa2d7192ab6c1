"""Chooses the topic for a message or delivery, under the providers that are configured now.

A record can wait for days, in which its provider may be renamed or removed. Nothing reads that
provider's topics any more, so the delivery goes to its successor, or ends as `no_vendor`.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from pabal.delivery.completion import complete_delivery
from pabal.delivery.fallback.rules import FallbackPlan
from pabal.delivery.records import RecordBuilder
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Delivery, Message
from pabal.framework.topics import Topics
from pabal.log import Produce
from pabal.settings import Settings


class Dispatcher:
    """Makes the records that start or resume a message. It does no I/O."""

    def __init__(self, settings: Settings) -> None:
        self._records = RecordBuilder(Topics(settings.topics.prefix))
        self._routes = frozenset(settings.routes)
        self._push_routes = settings.push_routes

    def has_route(self, delivery: Delivery) -> bool:
        return delivery.route in self._routes

    def start(self, message: Message, route: str, now: float) -> list[Produce]:
        """Return the records that start a message on its channel. A user is resolved first."""
        if message.digest:
            return [self._records.to_digests(message)]
        if message.kind == "user":
            return [self._records.to_resolve(message)]
        route = self._push_routes.choose(message.app, message.kind, route) or route
        return self.deliver(message, [message.delivery_to(route, message.to)], now)

    def deliver(
        self, message: Message, deliveries: Sequence[Delivery], now: float
    ) -> list[Produce]:
        """Return the records for all of a message's deliveries, led by its fallback plan if any."""
        records = []
        if message.fallback:
            plan = FallbackPlan(1, message, [delivery.id for delivery in deliveries])
            records.append(self._records.to_fallback(message.lane, plan))
        for delivery in deliveries:
            records += self.resume(delivery, now)
        return records

    def resume(self, delivery: Delivery, now: float, kind: str | None = None) -> list[Produce]:
        """Return the records that send a delivery, or that end it if no provider can.

        `kind` is the kind of device, which a push to a user does not itself record.
        """
        if delivery.route in self._routes:
            return [self._records.to_send(delivery)]
        message = delivery.message
        if successor := self._push_routes.choose(message.app, kind or message.kind):
            return [self._records.to_send(replace(delivery, route=successor))]
        return self._records.to_complete([complete_delivery(delivery, FinalOutcome.NO_VENDOR, now)])
