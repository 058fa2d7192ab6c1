"""The resolve stage: a message to a user becomes a delivery to each of their addresses."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from pabal.channels.registry import CHANNELS
from pabal.consumer import Batch, Parts, Record, Reject
from pabal.delivery.completion import Completion, complete_message
from pabal.delivery.dedup import DedupMarkers, dedup_marker
from pabal.delivery.dispatch import Dispatcher
from pabal.delivery.records import RecordBuilder
from pabal.delivery.resolve.devices import DeviceRouter
from pabal.delivery.routing.slots import (
    open_push_providers,
)
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.ids import delivery_id, marker_bucket
from pabal.domain.messages import Lane, Message
from pabal.domain.policy import (
    MessageFacts,
    check_expired,
    decide,
)
from pabal.domain.shared_records import (
    Resolved,
    SharedRecord,
    SharedRecordPacker,
    decode_messages,
    recipient_count,
)
from pabal.domain.tenants import tenant_of
from pabal.framework.records import value_of
from pabal.framework.wiring import Wiring
from pabal.holds.follower import HoldFollower
from pabal.infra.backend_retry import append_until_written
from pabal.infra.sql.database import Workload
from pabal.keys.shares import CallerShares
from pabal.log import Produce
from pabal.providers.vendor import PushAdapter
from pabal.users.device_store import AppUser, DeviceStore, RegisteredDevice
from pabal.users.store import UserProfile, UserStore

MAX_APPEND_RECORDS = 1000
MAX_APPEND_BYTES = 4 << 20
"""An append is made once it reaches either size. One record's deliveries are never split."""
_MESSAGES_PER_LOOKUP = 500


class ResolveStage:
    """Turns each message into deliveries, one for each device or address of its recipient.

    It does so once, under a dedup marker of the message's own.

    Without the marker, a replayed copy might find another device and send to that too.
    """

    def __init__(
        self, lane: Lane, providers: Mapping[str, PushAdapter[Any]], wiring: Wiring
    ) -> None:
        self._router = DeviceRouter(wiring.settings, providers)
        self._served = frozenset(wiring.settings.routes)
        self._records = RecordBuilder(wiring.topics)
        self._checks = (wiring.shared(HoldFollower).in_force.check, check_expired)
        self._dispatcher = Dispatcher(wiring.settings)
        self._log = wiring.backends.log
        reads = Workload.RECIPIENT_LOOKUPS if lane == "realtime" else Workload.FOLLOW_UP_READS
        self._devices = DeviceStore(wiring.backends.database, reads)
        self._users = UserStore(wiring.backends.database, reads)
        self._markers = DedupMarkers(wiring.backends.state, lane)

    async def handle(self, records: Sequence[Record[Message | SharedRecord]]) -> None:
        """Resolve a batch, a few hundred messages at a time, so that other work goes on."""
        runs: list[list[Message]] = []
        count = 0
        for record in records:
            runs.append(_messages_in(value_of(record)))
            count += len(runs[-1])
            if count >= _MESSAGES_PER_LOOKUP or record is records[-1]:
                await self._resolve(await self._without_resolved(runs))
                runs, count = [], 0

    async def _without_resolved(self, runs: list[list[Message]]) -> list[dict[int, Message]]:
        """Return each record's messages that are still to be resolved, by their markers' ids."""
        by_id = [{_marker_id(message): message for message in run} for run in runs]
        keys = {key: marker_bucket(m.id) for run in by_id for key, m in run.items()}
        markers = await self._markers.read_many([(bucket, key) for key, bucket in keys.items()])
        seen = {key for key, marker in zip(keys, markers, strict=True) if marker}
        for run in by_id:
            for key in seen.intersection(run):
                del run[key]
            seen.update(run)
        return [run for run in by_id if run]

    async def _resolve(self, runs: list[dict[int, Message]]) -> None:
        messages = [message for run in runs for message in run.values()]
        devices = await self._devices.of_users(
            {(m.app, m.to) for m in messages if CHANNELS[m.channel].to_devices}
        )
        profiles = await self._users.profiles(
            {(m.app, m.to) for m in messages if not CHANNELS[m.channel].to_devices}
        )
        now = time.time()
        sends: list[Produce] = []
        completions: list[Completion] = []
        resolved: dict[int, Message] = {}
        size = 0
        for run in runs:
            records: list[Produce] = []
            shared: list[Resolved] = []
            for given in run.values():
                message, addresses, outcome = self._addresses_of(given, devices, profiles, now)
                if not addresses:
                    completions.append(complete_message(message, outcome, now))
                if message.shared and all(route in self._served for route, _ in addresses):
                    shared.append((message, addresses))
                else:
                    deliveries = [message.delivery_to(*to, len(addresses), now) for to in addresses]
                    records += self._dispatcher.deliver(message, deliveries, now)
            if shared:
                packer = SharedRecordPacker()
                packer.add_resolved(shared)
                records += self._records.to_shared(packer, resolved_at=now)
            sends += records
            size += sum(len(record.value or b"") for record in records)
            resolved |= run
            if len(sends) >= MAX_APPEND_RECORDS or size >= MAX_APPEND_BYTES or run is runs[-1]:
                await self._write(resolved, sends + self._records.to_complete(completions))
                sends, completions, resolved, size = [], [], {}, 0

    def _addresses_of(
        self,
        message: Message,
        devices: Mapping[AppUser, list[RegisteredDevice]],
        profiles: Mapping[AppUser, UserProfile],
        now: float,
    ) -> tuple[Message, list[tuple[str, str]], FinalOutcome]:
        """Return the message with its carrier, its routes and addresses, and its end if none."""
        decision = decide(self._checks, MessageFacts(message), now)
        if isinstance(decision, FinalOutcome):  # A wait is left to the send stage.
            return message, [], decision
        user, channel = (message.app, message.to), CHANNELS[message.channel]
        if channel.to_devices:
            return (
                message,
                self._router.reachable(message.app, devices[user]),
                FinalOutcome.NO_DEVICE,
            )
        profile = profiles.get(user)
        address = channel.user_address(message.to, profile)
        message = replace(message, carrier=profile.carrier if profile else None)
        return message, [(message.channel, address)] if address else [], FinalOutcome.NO_ADDRESS

    async def _write(self, resolved: Mapping[int, Message], records: list[Produce]) -> None:
        """Append the records, and only then mark their messages as resolved."""
        await append_until_written(self._log, records)
        now = time.time()
        await self._markers.write_many(
            [
                dedup_marker(m.id, key, FinalOutcome.SENT, m.expires_at, now)
                for key, m in resolved.items()
            ]
        )


def _messages_in(value: Message | SharedRecord) -> list[Message]:
    try:
        return value.messages() if isinstance(value, SharedRecord) else [value]
    except ValueError:
        raise Reject("the shared record's recipients cannot be read") from None


def _marker_id(message: Message) -> int:
    """Return the id of a message's own dedup marker: that of a delivery with no address."""
    return delivery_id(message.id, message.channel, "", 0)


def _tenant(record: Record[Message | SharedRecord]) -> str:
    value = record.value
    return tenant_of(value.message if isinstance(value, SharedRecord) else value)


async def add_resolve(wiring: Wiring) -> None:
    """Add a resolve consumer for each of the process's lanes."""
    async with open_push_providers(wiring.settings) as providers:
        stages = {lane: ResolveStage(lane, providers, wiring) for lane in wiring.lanes}
    await wiring.shared(HoldFollower).start()
    for lane, stage in stages.items():
        wiring.consume(
            f"resolve.{lane}",
            None,
            decode=decode_messages,
            topics=[wiring.topics.resolve(lane)],
            handler=stage.handle,
            batch=Batch(size=500, wait=0),
            fairness=wiring.shared(CallerShares).fairness(
                _tenant, 2, Parts(lambda record: recipient_count(record.value))
            ),
            concurrency=16,  # A batch holds one caller's messages, so many are small.
        )
