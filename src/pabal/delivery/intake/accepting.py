"""Gives valid requests their ids and expiry, and writes them to the log."""

import secrets
import time
from collections.abc import Awaitable, Iterator, Sequence
from functools import cache
from hashlib import blake2b
from itertools import count, groupby
from operator import attrgetter
from typing import Literal

import msgspec
from msgspec.structs import replace

from pabal.delivery.dispatch import Dispatcher
from pabal.delivery.intake.idempotency import IdempotencyKeys, KeyedRequest, Reservation
from pabal.delivery.intake.requests import MessageRequest
from pabal.delivery.intake.validation import Target, ValidRequest
from pabal.delivery.records import RecordBuilder
from pabal.domain import ids
from pabal.domain.events import AcceptedRun
from pabal.domain.messages import LANES, TEST_ROUTE, UNRESTRICTED, Message, Reach
from pabal.domain.shared_records import SharedRecordPacker
from pabal.framework.backends import Backends
from pabal.framework.topics import Topics
from pabal.infra import metrics
from pabal.keys.store import ApiKey
from pabal.log import Produce
from pabal.settings import Settings

_accepted_counter = cache(metrics.ACCEPTED.labels)
_canonical = msgspec.json.Encoder(order="sorted").encode
_ALIKE = attrgetter(*(name for name in Target.__struct_fields__ if name not in ("to", "content")))
_IN_TARGETS = {"to", "title", "body", "html", "data", "variables", "collapse_key", "image", "link"}
"""Fields of a request that validation has turned into its targets, and that are not read again."""
_ENVELOPE = attrgetter(
    "lane",
    *(f"request.{name}" for name in MessageRequest.__struct_fields__ if name not in _IN_TARGETS),
)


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
        if len(requests) > 1:
            requests = [_joined(*alike) for _, alike in groupby(requests, _ENVELOPE)]
        is_many = origin.campaign is not None or _recipient_count(requests) > 1
        return await self._append([(origin, valid, serials, is_many) for valid in requests])

    async def append_each(
        self, entries: Sequence[tuple[Origin, ValidRequest, Iterator[int]]]
    ) -> list[str]:
        """Like `append`, for requests that each have their own origin and serial numbers."""
        return await self._append([(*entry, len(entry[1].targets) > 1) for entry in entries])

    async def _append(
        self, entries: Sequence[tuple[Origin, ValidRequest, Iterator[int], bool]]
    ) -> list[str]:
        """Append requests, each with whether its messages have neighbours to share a record with.

        That must be the same when a request is repeated, since it decides the messages' log keys.
        """
        records: list[Produce] = []
        events: list[AcceptedRun] = []
        message_ids: list[str] = []
        packer, now = SharedRecordPacker(), time.time()
        for origin, valid, serials, is_many in entries:
            for targets, messages in _messages(origin, valid, serials, is_many):
                events += _accepted_events(messages, valid.request, targets[0])
                message_ids += [message.id for message in messages]
                records += self._start(messages, targets[0].route, packer, now)
        if packer:
            records += self._records.to_shared(packer)
        await self._log.append(self._topics.to_history(events) + records)
        for _, valid, _, _ in entries:
            _accepted_counter(valid.lane, valid.request.channel).inc(len(valid.targets))
        return message_ids

    def _start(
        self, messages: list[Message], route: str, packer: SharedRecordPacker, now: float
    ) -> list[Produce]:
        """Return the records of messages that are alike, or give them to `packer` to share one."""
        first = messages[0]
        if first.send_at and first.send_at > now:
            return [self._records.to_schedule(each, route, first.send_at) for each in messages]
        if not first.shared:
            return [each for one in messages for each in self._dispatcher.start(one, route, now)]
        packer.add_all(
            messages, "" if first.kind == "user" else TEST_ROUTE if first.test else route
        )
        return []

    def _new_reservation(self, requests: Sequence[ValidRequest], fingerprint: bytes) -> Reservation:
        longest_ttl = max([_ttl(valid, self.default_ttls) for valid in requests])
        return Reservation(
            fingerprint=fingerprint,
            accepted_ms=time.time_ns() // 1_000_000,
            first_serial=self._serials.take(_recipient_count(requests), longest_ttl),
            default_ttls=self.default_ttls,
        )


def _joined(first: ValidRequest, *others: ValidRequest) -> ValidRequest:
    """Return requests that differ only in recipients and content as one, which costs less."""
    targets = [target for valid in (first, *others) for target in valid.targets]
    return replace(first, targets=targets)


def _recipient_count(requests: Sequence[ValidRequest]) -> int:
    return sum([len(valid.targets) for valid in requests])


def _fingerprint(requests: Sequence[ValidRequest]) -> bytes:
    """Return a digest of the requests that ignores spacing and the order of keys."""
    return blake2b(_canonical([valid.request for valid in requests]), digest_size=8).digest()


def _ttl(valid: ValidRequest, default_ttls: Sequence[int]) -> int:
    return valid.request.ttl or default_ttls[LANES.index(valid.lane)]


def _messages(
    origin: Origin, valid: ValidRequest, serials: Iterator[int], is_many: bool
) -> Iterator[tuple[list[Target], list[Message]]]:
    """Yield each run of recipients that differ only in address and content, with its messages."""
    request = valid.request
    send_at = request.send_at.timestamp() if request.send_at else None
    begins = send_at or origin.accepted_ms / 1000
    expires_at = begins + _ttl(valid, origin.default_ttls)
    test, only_to = origin.reach.test, origin.reach.only_to
    version: Literal[1, 2] = 2 if test or only_to else 1
    # A realtime message keeps a record to itself, which spreads a burst over the partitions.
    may_share = is_many and valid.lane != "realtime" and request.ordering_key is None
    for _, run in groupby(valid.targets, _ALIKE):
        first, *others = targets = list(run)
        message = Message(
            v=version,
            id=ids.message_id(origin.accepted_ms, next(serials)),
            caller=origin.caller,
            channel=request.channel,
            lane=valid.lane,
            kind=first.kind,
            to=first.to,
            content=first.content,
            expires_at=expires_at + (first.digest.window if first.digest else 0),
            app=request.app,
            ordering_key=request.ordering_key,
            keep_content=request.keep_content,
            carrier=first.carrier,
            fallback=first.fallback,
            send_at=send_at,
            template=request.template,
            category=request.category,
            campaign=origin.campaign,
            trace=origin.trace,
            test=test,
            only_to=only_to,
            countries=origin.reach.countries,
            shared=may_share and not (first.fallback or first.digest),
            digest=first.digest,
        )
        messages = [message.starting(begins) if first.fallback else message]
        for target in others:
            message_id = ids.message_id(origin.accepted_ms, next(serials))
            messages.append(
                replace(messages[0], id=message_id, to=target.to, content=target.content)
            )
        yield targets, messages


def _accepted_events(
    messages: list[Message], request: MessageRequest, target: Target
) -> list[AcceptedRun]:
    """Return the first event in the history of messages that are alike."""
    first = messages[0]
    runs = [messages]
    if first.keep_content:
        runs = [list(run) for _, run in groupby(messages, attrgetter("content"))]
    return [
        AcceptedRun(
            ids=[message.id for message in run],
            to=[message.to for message in run],
            caller=first.caller,
            app=first.app,
            channel=first.channel,
            lane=first.lane,
            kind=first.kind,
            expires_at=first.expires_at,
            reference=request.reference,
            content=run[0].content if first.keep_content else None,
            fallback=tuple([fallback.channel for fallback in first.fallback]),
            template=first.template,
            category=first.category,
            campaign=first.campaign,
            send_at=first.send_at,
            skipped_fallbacks=target.skipped_fallbacks,
        )
        for run in runs
    ]
