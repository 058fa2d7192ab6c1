"""The resolve stage: a message to a user becomes a delivery to each of their addresses."""

import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from pabal.consumer import Record
from pabal.domain.endings import Ending
from pabal.domain.events import Status, Step
from pabal.domain.ids import delivery_id, mark_bucket
from pabal.domain.messages import Delivery, Lane, Message
from pabal.domain.sending import decide
from pabal.log import Produce
from pabal.pipeline.marks import Marks, mark
from pabal.pipeline.patience import patiently
from pabal.pipeline.records import value_of
from pabal.pipeline.wiring import Wiring
from pabal.providers.interface import Provider
from pabal.store import Device, Profile


class ResolveStage:
    """A message is resolved once. A later copy might find another device, and send to that too."""

    def __init__(self, lane: Lane, providers: Mapping[str, Provider], wiring: Wiring) -> None:
        self._routes = {
            (table.app, kind): (name, providers[name].scope)
            for name, kind, table in wiring.settings.push_providers
        }
        self._topics, self._stops = wiring.topics, wiring.stops
        self._log, self._store = wiring.backends.log, wiring.backends.store
        self._marks = Marks(wiring.backends.state, lane)

    async def handle(self, records: Sequence[Record[Message]]) -> None:
        copies = {delivery_id(m.id, m.channel, "", 0): m for m in map(value_of, records)}
        done = await self._marks.read_many([(mark_bucket(m.id), key) for key, m in copies.items()])
        fresh = {key: m for (key, m), was in zip(copies.items(), done, strict=True) if not was}
        if not fresh:
            return
        resolved = await self._resolve(list(fresh.values()))
        await patiently(lambda: self._log.append(resolved))
        now = time.time()
        await self._marks.write_many(
            [mark(m.id, key, Ending.SENT, m.expires_at, now) for key, m in fresh.items()]
        )

    async def _resolve(self, messages: list[Message]) -> list[Produce]:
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
                deliveries = []
                ended.append(Step.ending(message, now, dropped.status, dropped.reason))
            elif message.channel == "push":
                if not (deliveries := self._to_devices(message, devices[user])):
                    ended.append(Step.ending(message, now, Status.SUPPRESSED, "no_device"))
            elif not (deliveries := _to_profile(message, profiles.get(user))):
                ended.append(Step.ending(message, now, Status.SUPPRESSED, "no_address"))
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
