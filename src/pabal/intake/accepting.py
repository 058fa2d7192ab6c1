"""Gives valid requests their ids and expiry, and makes them durable."""

import secrets
import time
from collections.abc import Iterator, Sequence
from functools import cache
from hashlib import blake2b
from itertools import count

import msgspec

from pabal import metrics
from pabal.domain import ids
from pabal.domain.events import Accepted
from pabal.domain.masking import masked
from pabal.domain.messages import LANES, InvalidField, Message
from pabal.intake.requests import MessageRequest
from pabal.intake.validation import Target, ValidRequest
from pabal.log import Log, Produce
from pabal.pipeline.dispatch import Dispatcher
from pabal.pipeline.topics import Topics
from pabal.settings import Settings
from pabal.state.interface import State

LONGEST_KEY_LIFETIME = 86_400

_accepted_counter = cache(metrics.ACCEPTED.labels)
_canonical = msgspec.json.Encoder(order="sorted").encode


class Reservation(msgspec.Struct, frozen=True, array_like=True):
    """All that a repeat needs to make the very same records. Stored under the caller's key."""

    fingerprint: bytes
    accepted_ms: int
    first_serial: int
    default_ttls: tuple[int, ...]
    """By lane. Were a repeat to take a longer default, it could outlive the first one's marks."""


class Origin(msgspec.Struct, frozen=True):
    """What the messages of one request, or one campaign, have in common."""

    caller: str
    accepted_ms: int
    default_ttls: tuple[int, ...]
    campaign: str | None = None
    trace: str | None = None


class Intake:
    def __init__(self, settings: Settings, log: Log, state: State) -> None:
        self._default_ttls = tuple(settings.lanes[lane].ttl for lane in LANES)
        self._topics = Topics(settings.topics.prefix)
        self._dispatcher = Dispatcher(settings)
        self._log = log
        self._state = state
        self._serials = ids.Serials(secrets.randbits)

    async def accept(
        self,
        caller: str,
        requests: Sequence[ValidRequest],
        idempotency_key: str | None,
        key_lifetime: int,
        trace: str | None,
    ) -> list[str]:
        """The ids, once every message is in the log.

        A repeat appends its records again, since the first try may have stopped half-way.
        The marks keep them from being sent twice.
        """
        reservation = await self._reserve(caller, requests, idempotency_key, key_lifetime)
        origin = Origin(caller, reservation.accepted_ms, reservation.default_ttls, trace=trace)
        return await self.append(origin, requests, count(reservation.first_serial))

    async def append(
        self, origin: Origin, requests: Sequence[ValidRequest], serials: Iterator[int]
    ) -> list[str]:
        """Takes a serial number for each recipient. The same arguments give the same messages."""
        records: list[Produce] = []
        events: list[Accepted] = []
        now = time.time()
        for valid in requests:
            for target, message in _messages(origin, valid, serials):
                events.append(_accepted(message, valid.request))
                if message.send_at and message.send_at > now:
                    records.append(self._topics.to_schedule(message, target.route, message.send_at))
                else:
                    records += self._dispatcher.start(message, target.route, now)
        await self._log.append(self._topics.to_history(events) + records)
        for valid in requests:
            _accepted_counter(valid.lane, valid.request.channel).inc(len(valid.targets))
        return [event.id for event in events]

    async def _reserve(
        self, caller: str, requests: Sequence[ValidRequest], key: str | None, lifetime: int
    ) -> Reservation:
        recipients = longest_ttl = 0
        for valid in requests:
            recipients += len(valid.targets)
            longest_ttl = max(longest_ttl, _ttl(valid, self._default_ttls))
        ours = Reservation(
            fingerprint=b"" if key is None else _fingerprint(requests),
            accepted_ms=time.time_ns() // 1_000_000,
            first_serial=self._serials.take(recipients, longest_ttl),
            default_ttls=self._default_ttls,
        )
        if key is None:
            return ours
        stored = await self._state.reserve(caller, key, msgspec.msgpack.encode(ours), lifetime)
        first = msgspec.msgpack.decode(stored, type=Reservation)
        if first.fingerprint != ours.fingerprint:
            reason = "was already used for a different request"
            raise InvalidField("Idempotency-Key", reason, "idempotency_key_reused")
        return first


def _fingerprint(requests: Sequence[ValidRequest]) -> bytes:
    """The same whatever the spacing and the order of keys."""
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
    for target in valid.targets:
        message = Message(
            v=1,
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
            campaign=origin.campaign,
            trace=origin.trace,
        )
        yield target, message.starting(begins) if target.fallback else message


def _accepted(message: Message, request: MessageRequest) -> Accepted:
    return Accepted(
        id=message.id,
        caller=message.caller,
        app=message.app,
        channel=message.channel,
        lane=message.lane,
        kind=message.kind,
        to=masked(message.to) if message.kind in ("fcm", "apns") else message.to,
        expires_at=message.expires_at,
        reference=request.reference,
        content=message.content if message.keep_content else None,
        fallback=tuple(request.fallback),
        template=message.template,
        campaign=message.campaign,
        send_at=message.send_at,
    )
