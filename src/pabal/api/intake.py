"""Gives valid requests their ids and expiry, and makes them durable."""

import secrets
import time
from collections.abc import Sequence
from hashlib import blake2b

import msgspec

from pabal import metrics
from pabal.api.schemas import MessageRequest
from pabal.api.validation import Target, ValidRequest
from pabal.domain import ids
from pabal.domain.events import Accepted
from pabal.domain.masking import masked
from pabal.domain.messages import LANES, InvalidField, Message
from pabal.log import Log, Produce
from pabal.pipeline.topics import Topics
from pabal.settings import Settings
from pabal.state.interface import State

IDEMPOTENCY_KEY_LIFETIME = 86_400


class Reservation(msgspec.Struct, frozen=True, array_like=True):
    """All that a repeat needs to make the very same records. Stored under the caller's key."""

    fingerprint: bytes
    accepted_ms: int
    first_serial: int
    default_ttls: tuple[int, ...]
    """By lane. Were a repeat to take a longer default, it could outlive the first one's marks."""


class Intake:
    def __init__(self, settings: Settings, log: Log, state: State) -> None:
        self._default_ttls = tuple(settings.lanes[lane].ttl for lane in LANES)
        self._topics = Topics(settings.topics.prefix)
        self._log = log
        self._state = state
        self._serials = ids.Serials(secrets.randbits)

    async def accept(
        self, caller: str, requests: Sequence[ValidRequest], idempotency_key: str | None
    ) -> list[str]:
        """The ids, once every message is in the log.

        A repeat appends its records again, since the first try may have stopped half-way.
        The marks keep them from being sent twice.
        """
        reservation = await self._reserve(caller, requests, idempotency_key)
        records: list[Produce] = []
        events: list[Accepted] = []
        for valid in requests:
            first_serial = reservation.first_serial + len(events)
            for serial, target in enumerate(valid.targets, first_serial):
                message = _message(caller, valid, reservation, serial, target)
                events.append(_accepted(message, valid.request))
                records += self._topics.to_start(message, target.route)
        await self._log.append(self._topics.to_history(events) + records)
        for valid in requests:
            metrics.ACCEPTED.labels(valid.lane, valid.request.channel).inc(len(valid.targets))
        return [event.id for event in events]

    async def _reserve(
        self, caller: str, requests: Sequence[ValidRequest], key: str | None
    ) -> Reservation:
        count = sum(len(valid.targets) for valid in requests)
        longest_ttl = max(_ttl(valid, self._default_ttls) for valid in requests)
        ours = Reservation(
            fingerprint=b"" if key is None else _fingerprint(requests),
            accepted_ms=time.time_ns() // 1_000_000,
            first_serial=self._serials.take(count, longest_ttl),
            default_ttls=self._default_ttls,
        )
        if key is None:
            return ours
        stored = await self._state.reserve(
            caller, key, msgspec.msgpack.encode(ours), IDEMPOTENCY_KEY_LIFETIME
        )
        first = msgspec.msgpack.decode(stored, type=Reservation)
        if first.fingerprint != ours.fingerprint:
            reason = "was already used for a different request"
            raise InvalidField("Idempotency-Key", reason, "idempotency_key_reused")
        return first


def _fingerprint(requests: Sequence[ValidRequest]) -> bytes:
    """The same whatever the spacing and the order of keys."""
    canonical = msgspec.json.encode([valid.request for valid in requests], order="sorted")
    return blake2b(canonical, digest_size=8).digest()


def _ttl(valid: ValidRequest, default_ttls: Sequence[int]) -> int:
    return valid.request.ttl or default_ttls[LANES.index(valid.lane)]


def _message(
    caller: str, valid: ValidRequest, reservation: Reservation, serial: int, target: Target
) -> Message:
    request = valid.request
    accepted_at = reservation.accepted_ms / 1000
    message = Message(
        v=1,
        id=ids.message_id(reservation.accepted_ms, serial),
        caller=caller,
        channel=request.channel,
        lane=valid.lane,
        kind=target.kind,
        to=target.to,
        content=target.content,
        expires_at=accepted_at + _ttl(valid, reservation.default_ttls),
        app=request.app,
        ordering_key=request.ordering_key,
        keep_content=request.keep_content,
        carrier=target.carrier,
        fallback=target.fallback,
    )
    return message.starting(accepted_at) if target.fallback else message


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
        template=request.template,
    )
