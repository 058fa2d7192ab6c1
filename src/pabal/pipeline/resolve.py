"""The resolve stage: a message to a user becomes a delivery to each of their addresses."""

import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pabal.consumer import Record
from pabal.domain.endings import Ending
from pabal.domain.events import Status, Step
from pabal.domain.messages import Delivery, Message
from pabal.domain.sending import decide
from pabal.domain.stops import Stops
from pabal.log import Produce
from pabal.pipeline.records import value_of
from pabal.pipeline.topics import Topics
from pabal.providers.interface import Provider
from pabal.settings import Settings
from pabal.store import Device, Profile, Store


class ResolveStage:
    def __init__(
        self,
        settings: Settings,
        providers: Mapping[str, Provider],
        topics: Topics,
        store: Store,
        stops: Stops,
    ) -> None:
        self._routes = {
            (table.app, kind): (name, providers[name].scope)
            for name, kind, table in settings.push_providers
        }
        self._topics = topics
        self._store = store
        self._stops = stops

    async def handle(self, records: Sequence[Record[Message]]) -> list[Produce]:
        messages = list(map(value_of, records))
        store = self._store
        devices = await store.devices.of_users(
            {(m.app, m.to) for m in messages if m.channel == "push"}
        )
        profiles = await store.users.profiles(
            {(m.app, m.to) for m in messages if m.channel != "push"}
        )
        now = time.time()
        sends: list[Produce] = []
        ended: list[Step] = []
        for message in messages:
            user = message.app, message.to
            # Any wait is left to the send stage.
            if isinstance(dropped := decide(message, now, self._stops), Ending):
                deliveries, status, reason = [], dropped.status, dropped.reason
            elif message.channel == "push":
                deliveries = self._to_devices(message, devices[user])
                status, reason = Status.SUPPRESSED, "no_device"
            else:
                deliveries = _to_profile(message, profiles.get(user))
                status, reason = Status.SUPPRESSED, "no_address"
            if not deliveries:
                ended.append(_undeliverable(message, now, status, reason))
            sends += self._topics.to_deliver(message, deliveries)
        return sends + self._topics.to_history(ended)

    def _to_devices(self, message: Message, devices: list[Device]) -> list[Delivery]:
        reachable = [
            (route[0], device.token)
            for device in devices
            if (route := self._routes.get((message.app, device.kind)))
            and device.retired_scope != route[1]
        ]
        return [message.delivery_to(route, token, len(reachable)) for route, token in reachable]


def _to_profile(message: Message, profile: Profile | None) -> list[Delivery]:
    if profile is None:
        return []
    address = profile.email if message.channel == "email" else profile.phone
    message = replace(message, carrier=profile.carrier)
    return [message.delivery_to(message.channel, address)] if address else []


def _undeliverable(message: Message, now: float, status: Status, reason: str | None) -> Step:
    return Step(
        message.id,
        0,
        now,
        status,
        True,
        reason,
        channel=message.channel,
        lane=message.lane,
        caller=message.caller,
        campaign=message.campaign,
    )
