"""The resolve stage: a message to a user becomes a delivery to each of their devices."""

import time
from collections.abc import Sequence

from pabal.consumer import Record
from pabal.domain.endings import STATUS_AND_REASON
from pabal.domain.events import Status, Step
from pabal.domain.messages import Delivery, Message
from pabal.domain.sending import decide
from pabal.log import Produce
from pabal.pipeline.records import value_of
from pabal.pipeline.routes import Route
from pabal.pipeline.topics import Topics
from pabal.store import Device, Store


class ResolveStage:
    def __init__(self, routes: Sequence[Route], topics: Topics, store: Store) -> None:
        self._routes = {(route.app, route.kind): route for route in routes}
        self._topics = topics
        self._store = store

    async def handle(self, records: Sequence[Record[Message]]) -> list[Produce]:
        messages = list(map(value_of, records))
        devices = await self._store.devices.of_users({(m.app, m.to) for m in messages})
        now = time.time()
        sends: list[Produce] = []
        ended: list[Step] = []
        for message in messages:
            if dropped := decide(message, now):
                status, reason = STATUS_AND_REASON[dropped]
                ended.append(Step(message.id, 0, now, status, True, reason))
            elif deliveries := self._deliveries(message, devices.get((message.app, message.to))):
                sends += map(self._topics.to_send, deliveries)
            else:
                ended.append(Step(message.id, 0, now, Status.SUPPRESSED, True, "no_device"))
        return sends + self._topics.to_history(ended)

    def _deliveries(self, message: Message, devices: list[Device] | None) -> list[Delivery]:
        reachable = [
            (route.name, device.token)
            for device in devices or ()
            if (route := self._routes.get((message.app, device.kind)))
            and device.retired_scope != route.provider.scope
        ]
        return [message.delivery_to(route, token, len(reachable)) for route, token in reachable]
