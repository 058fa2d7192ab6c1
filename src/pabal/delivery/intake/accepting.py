"""Gives valid requests their ids and expiry, and writes them to the log."""

import secrets
import time
from collections.abc import Awaitable, Iterator, Sequence
from functools import cache
from hashlib import blake2b
from itertools import count
from typing import Literal

import msgspec
from msgspec.structs import replace

from pabal.channels.registry import DEVICE_KINDS
from pabal.delivery.dispatch import Dispatcher
from pabal.delivery.intake.idempotency import IdempotencyKeys, KeyedRequest, Reservation
from pabal.delivery.intake.requests import MessageRequest
from pabal.delivery.intake.validation import Target, ValidRequest
from pabal.delivery.records import RecordBuilder
from pabal.domain import ids
from pabal.domain.events import AcceptedMessage
from pabal.domain.masking import masked
from pabal.domain.messages import LANES, UNRESTRICTED, Message, Reach
from pabal.framework.backends import Backends
from pabal.framework.topics import Topics
from pabal.infra import metrics
from pabal.infra.sql.columns import recipient_digest
from pabal.keys.store import ApiKey
from pabal.log import Produce
from pabal.settings import Settings

_accepted_counter = cache(metrics.ACCEPTED.labels)
_canonical = msgspec.json.Encoder(order="sorted").encode


class Origin(msgspec.Struct, frozen=True):
    """What the messages of one request, or one campaign, have in common."""

    caller: str
    accepted_ms: int
    default_ttls: tuple[int, ...]
    campaign: str | None = None
    trace: str | None = None
    reach: Reach = UNRESTRICTED

    @classmethod
    def of(cls, key: ApiKey, reserved: Reservation, trace: str | None) -> "Origin":
        """Return the origin of a request made with this key, over HTTP or through a topic."""
        return cls(
            key.name, reserved.accepted_ms, reserved.default_ttls, trace=trace, reach=key.reach
        )


class Intake:
    """Turns valid requests into messages, and enqueues them durably."""

    def __init__(self, settings: Settings, backends: Backends) -> None:
        self.default_ttls = tuple(settings.lanes[lane].ttl for lane in LANES)
        self._topics = Topics(settings.topics.prefix)
        self._records = RecordBuilder(self._topics)
        self._dispatcher = Dispatcher(settings)
        self._log = backends.intake_log
        self._keys = IdempotencyKeys(backends.state, backends.database)
        self._serials = ids.Serials(secrets.randbits)

    async def accept(
        self,
        key: ApiKey,
        requests: Sequence[ValidRequest],
        idempotency_key: str | None,
        key_lifetime: int,
        trace: str | None,
    ) -> list[str]:
        """Return the messages' ids once all are in the log.

        A repeat with the same idempotency key gets the same ids, and is sent once.
        """

        def enqueue(reserved: Reservation) -> Awaitable[list[str]]:
            origin = Origin.of(key, reserved, trace)
            return self.append(origin, requests, count(reserved.first_serial))

        if idempotency_key is None:
            return await enqueue(self._new_reservation(requests, b""))
        ours = self._new_reservation(requests, _fingerprint(requests))
        is_realtime = all(valid.lane == "realtime" for valid in requests)
        first = await self._keys.enqueue_once(
            KeyedRequest(key.name, idempotency_key, key_lifetime, is_realtime, ours, enqueue)
        )
        return [
            ids.message_id(first.accepted_ms, first.first_serial + place)
            for place in range(_recipient_count(requests))
        ]

    async def is_repeat(self, key: ApiKey, idempotency_key: str | None) -> bool:
        """Return whether the caller has already used this idempotency key."""
        return idempotency_key is not None and await self._keys.is_in_use(key.name, idempotency_key)

    async def reserve(
        self,
        key: ApiKey,
        valid: ValidRequest,
        idempotency_key: str,
        key_lifetime: int,
        ours: Reservation,
    ) -> Reservation | None:
        """Look up the idempotency key of a request that its caller will retry until it is appended.

        Return the reservation to append it with, which is `ours` if the key is new. Return None if
        an earlier request has seen to it. Raises `InvalidField` as `accept` does.
        """
        is_needed = False

        async def note(_: Reservation) -> None:
            nonlocal is_needed
            is_needed = True

        ours = replace(ours, fingerprint=_fingerprint([valid]))
        is_realtime = valid.lane == "realtime"
        first = await self._keys.enqueue_once(
            KeyedRequest(key.name, idempotency_key, key_lifetime, is_realtime, ours, note)
        )
        is_ours = (first.accepted_ms, first.first_serial) == (ours.accepted_ms, ours.first_serial)
        return first if is_needed or is_ours else None

    async def append(
        self, origin: Origin, requests: Sequence[ValidRequest], serials: Iterator[int]
    ) -> list[str]:
        """Write the messages to the log, using one of `serials` each, and return their ids.

        The same arguments give the same messages, so a caller can safely try again.
        """
        return await self.append_each([(origin, valid, serials) for valid in requests])

    async def append_each(
        self, entries: Sequence[tuple[Origin, ValidRequest, Iterator[int]]]
    ) -> list[str]:
        """Like `append`, for requests that each have their own origin and serial numbers."""
        records: list[Produce] = []
        events: list[AcceptedMessage] = []
        now = time.time()
        for origin, valid, serials in entries:
            for target, message in _messages(origin, valid, serials):
                events.append(_accepted_event(message, valid.request, target))
                if message.send_at and message.send_at > now:
                    records.append(
                        self._records.to_schedule(message, target.route, message.send_at)
                    )
                else:
                    records += self._dispatcher.start(message, target.route, now)
        await self._log.append(self._topics.to_history(events) + records)
        for _, valid, _ in entries:
            _accepted_counter(valid.lane, valid.request.channel).inc(len(valid.targets))
        return [event.id for event in events]

    def _new_reservation(self, requests: Sequence[ValidRequest], fingerprint: bytes) -> Reservation:
        longest_ttl = max(_ttl(valid, self.default_ttls) for valid in requests)
        return Reservation(
            fingerprint=fingerprint,
            accepted_ms=time.time_ns() // 1_000_000,
            first_serial=self._serials.take(_recipient_count(requests), longest_ttl),
            default_ttls=self.default_ttls,
        )


def _recipient_count(requests: Sequence[ValidRequest]) -> int:
    return sum(len(valid.targets) for valid in requests)


def _fingerprint(requests: Sequence[ValidRequest]) -> bytes:
    """Return a digest of the requests that ignores spacing and the order of keys."""
    return blake2b(_canonical([valid.request for valid in requests]), digest_size=8).digest()


def _ttl(valid: ValidRequest, default_ttls: Sequence[int]) -> int:
    return valid.request.ttl or default_ttls[LANES.index(valid.lane)]


def _messages(
    origin: Origin, valid: ValidRequest, serials: Iterator[int]
) -> Iterator[tuple[Target, Message]]:
    request = valid.request
    send_at = request.send_at.timestamp() if request.send_at else None
    begins = send_at or origin.accepted_ms / 1000
    expires_at = begins + _ttl(valid, origin.default_ttls)
    test, only_to = origin.reach.test, origin.reach.only_to
    version: Literal[1, 2] = 2 if test or only_to else 1
    for target in valid.targets:
        message = Message(
            v=version,
            id=ids.message_id(origin.accepted_ms, next(serials)),
            caller=origin.caller,
            channel=request.channel,
            lane=valid.lane,
            kind=target.kind,
            to=target.to,
            content=target.content,
            expires_at=expires_at,
            app=request.app,
            ordering_key=request.ordering_key,
            keep_content=request.keep_content,
            carrier=target.carrier,
            fallback=target.fallback,
            send_at=send_at,
            template=request.template,
            category=request.category,
            campaign=origin.campaign,
            trace=origin.trace,
            test=test,
            only_to=only_to,
            countries=origin.reach.countries,
        )
        yield target, message.starting(begins) if target.fallback else message


def _accepted_event(message: Message, request: MessageRequest, target: Target) -> AcceptedMessage:
    """Return the first event of a message's history. A device token is masked in it."""
    is_device = message.kind in DEVICE_KINDS
    return AcceptedMessage(
        id=message.id,
        caller=message.caller,
        app=message.app,
        channel=message.channel,
        lane=message.lane,
        kind=message.kind,
        to=masked(message.to) if is_device else message.to,
        expires_at=message.expires_at,
        reference=request.reference,
        content=message.content if message.keep_content else None,
        fallback=tuple([fallback.channel for fallback in message.fallback]),
        template=message.template,
        category=message.category,
        campaign=message.campaign,
        send_at=message.send_at,
        skipped_fallbacks=target.skipped_fallbacks,
        token_digest=recipient_digest(message.kind, message.to) if is_device else None,
    )
