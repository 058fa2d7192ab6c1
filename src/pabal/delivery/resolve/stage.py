"""The resolve stage: a message to a user becomes a delivery to each of their addresses."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from pabal.channels.registry import CHANNELS
from pabal.consumer import Batch, Record
from pabal.delivery.completion import Completion, complete_message
from pabal.delivery.dedup import DedupMarkers, dedup_marker
from pabal.delivery.dispatch import Dispatcher
from pabal.delivery.records import RecordBuilder
from pabal.delivery.routing.slots import (
    open_push_providers,
)
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.ids import delivery_id, marker_bucket
from pabal.domain.messages import Delivery, Lane, Message
from pabal.domain.policy import (
    MessageFacts,
    check_expired,
    decide,
)
from pabal.domain.tenants import tenant_of
from pabal.framework.records import value_of
from pabal.framework.wiring import Wiring
from pabal.holds.follower import HoldFollower
from pabal.infra.backend_retry import append_until_written
from pabal.keys.shares import CallerShares
from pabal.log import Produce
from pabal.providers.vendor import PushAdapter
from pabal.users.device_store import DeviceStore, RegisteredDevice
from pabal.users.store import UserProfile, UserStore

MAX_APPEND_RECORDS = 1000
MAX_APPEND_BYTES = 4 << 20
"""An append is made once it reaches either size. One message's deliveries are never split."""


class ResolveStage:
    """Turns each message into deliveries, one for each device or address of its recipient.

    It does so once, under a dedup marker of the message's own.

    Without the marker, a replayed copy might find another device and send to that too.
    """

    def __init__(
        self, lane: Lane, providers: Mapping[str, PushAdapter[Any]], wiring: Wiring
    ) -> None:
        self._routes = wiring.settings.push_routes
        self._scopes = {name: provider.scope for name, provider in providers.items()}
        self._records = RecordBuilder(wiring.topics)
        self._checks = (wiring.shared(HoldFollower).in_force.check, check_expired)
        self._dispatcher = Dispatcher(wiring.settings)
        self._log = wiring.backends.log
        self._devices = DeviceStore(wiring.backends.database)
        self._users = UserStore(wiring.backends.database)
        self._markers = DedupMarkers(wiring.backends.state, lane)

    async def handle(self, records: Sequence[Record[Message]]) -> None:
        """Resolve the messages in a batch that have not been resolved before."""
        copies = {_marker_id(message): message for message in map(value_of, records)}
        done = await self._markers.read_many(
            [(marker_bucket(m.id), key) for key, m in copies.items()]
        )
        if messages := [m for m, marker in zip(copies.values(), done, strict=True) if not marker]:
            await self._resolve(messages)

    async def _resolve(self, messages: list[Message]) -> None:
        devices = await self._devices.of_users(
            {(m.app, m.to) for m in messages if CHANNELS[m.channel].to_devices}
        )
        profiles = await self._users.profiles(
            {(m.app, m.to) for m in messages if not CHANNELS[m.channel].to_devices}
        )
        now = time.time()
        sends: list[Produce] = []
        completions: list[Completion] = []
        size = written = 0
        for count, message in enumerate(messages, start=1):
            user = message.app, message.to
            decision = decide(self._checks, MessageFacts(message), now)
            if isinstance(decision, FinalOutcome):  # A wait is left to the send stage.
                deliveries, outcome = [], decision
            elif CHANNELS[message.channel].to_devices:
                deliveries, outcome = (
                    self._to_devices(message, devices[user], now),
                    FinalOutcome.NO_DEVICE,
                )
            else:
                deliveries = _to_profile(message, profiles.get(user), now)
                outcome = FinalOutcome.NO_ADDRESS
            if not deliveries:
                completions.append(complete_message(message, outcome, now))
            for record in self._dispatcher.deliver(message, deliveries, now):
                sends.append(record)
                size += len(record.value or b"")
            is_full = len(sends) >= MAX_APPEND_RECORDS or size >= MAX_APPEND_BYTES
            if is_full or count == len(messages):
                await self._write(
                    messages[written:count], sends + self._records.to_complete(completions)
                )
                sends, completions, size, written = [], [], 0, count

    async def _write(self, resolved: Sequence[Message], records: list[Produce]) -> None:
        """Append the records, and only then mark their messages as resolved."""
        await append_until_written(self._log, records)
        now = time.time()
        await self._markers.write_many(
            [
                dedup_marker(m.id, _marker_id(m), FinalOutcome.SENT, m.expires_at, now)
                for m in resolved
            ]
        )

    def _to_devices(
        self, message: Message, devices: list[RegisteredDevice], now: float
    ) -> list[Delivery]:
        """Return a delivery for each device that has a provider which has not retired it."""
        reachable = [
            (route, device.token)
            for device in devices
            if (route := self._routes.choose(message.app, device.kind, device.provider))
            and device.retired_scope != self._scopes[route]
        ]
        return [
            message.delivery_to(route, token, len(reachable), resolved_at=now)
            for route, token in reachable
        ]


def _marker_id(message: Message) -> int:
    """Return the id of a message's own dedup marker: that of a delivery with no address."""
    return delivery_id(message.id, message.channel, "", 0)


def _to_profile(message: Message, profile: UserProfile | None, now: float) -> list[Delivery]:
    """Return the delivery to the user's one address on the channel, if they have one."""
    address = CHANNELS[message.channel].user_address(message.to, profile)
    message = replace(message, carrier=profile.carrier if profile else None)
    return [message.delivery_to(message.channel, address, resolved_at=now)] if address else []


async def add_resolve(wiring: Wiring) -> None:
    """Add a resolve consumer for each of the process's lanes."""
    async with open_push_providers(wiring.settings) as providers:
        stages = {lane: ResolveStage(lane, providers, wiring) for lane in wiring.lanes}
    await wiring.shared(HoldFollower).start()
    for lane, stage in stages.items():
        wiring.consume(
            f"resolve.{lane}",
            Message,
            topics=[wiring.topics.resolve(lane)],
            handler=stage.handle,
            batch=Batch(size=500, wait=0),
            fairness=wiring.shared(CallerShares).fairness(lambda r: tenant_of(r.value), 2),
            concurrency=16,  # A batch holds one caller's messages, so many are small.
        )
