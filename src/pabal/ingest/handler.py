"""Accepts the records of a caller's topic, through the same steps as `POST /v1/messages`.

A batch holds records of one partition, and is accepted in order, a chunk at a time. A chunk costs
one charge to the caller's rate and one append, however many records it has.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count
from typing import cast

from msgspec import Struct

from pabal.consumer import BatchFailure, Record, RetryAfter
from pabal.delivery.intake.accepting import Intake, Origin
from pabal.delivery.intake.admission import Admission
from pabal.delivery.intake.idempotency import Reservation
from pabal.delivery.intake.idempotency_headers import idempotency_of
from pabal.delivery.intake.preparing import CallerRequestPreparer
from pabal.delivery.intake.requests import MAX_RECIPIENTS, MessageRequest
from pabal.delivery.intake.validation import Validator, ValidRequest
from pabal.domain.messages import InvalidField
from pabal.framework.http.bodies import decode_body
from pabal.framework.http.memory_budget import MIB, ProcessBudgets, RequestMemory
from pabal.framework.http.problems import Problem, problem_of
from pabal.framework.wiring import Wiring
from pabal.infra import metrics
from pabal.infra.problem_body import ProblemBody
from pabal.infra.tracing import intake_span
from pabal.ingest.records import HandledRecords, RequestRecord
from pabal.ingest.refusals import RefusalWriter
from pabal.ingest.rules import check_timestamp
from pabal.keys.auth import Keyring, RateLimited, require_app
from pabal.keys.store import ApiKey
from pabal.templates.cache import TemplateCache

logger = logging.getLogger(__name__)

_CHUNKS_A_SECOND = 10
"""How finely a caller's rate is spread over each second."""
_LONGEST_PAUSE = 2.0
"""Seconds after which a caller over its rate is looked at again, since its key may have changed."""

Entry = tuple[Origin, ValidRequest, Iterator[int]]


class _Admitted(Struct):
    source: RequestRecord
    valid: ValidRequest
    idempotency_key: str | None
    key_lifetime: int


class _Chunk(Struct):
    admitted: list[_Admitted] = []
    refused: list[tuple[RequestRecord, ProblemBody]] = []


class RequestHandler:
    """The consumer's handler for every caller's request topic."""

    def __init__(
        self, wiring: Wiring, keyring: Keyring, validator: Validator, intake: Intake
    ) -> None:
        self._topics = wiring.topics
        self._retention = wiring.settings.topics.retention
        self._apps = wiring.settings.apps
        self._keyring = keyring
        self._intake = intake
        self._admission = Admission(wiring, keyring, intake)
        database = wiring.backends.database
        self._preparer = CallerRequestPreparer(validator, TemplateCache(database), wiring)
        self._handled = HandledRecords(wiring.backends.state, self._retention)
        self._refusals = RefusalWriter(wiring.settings, wiring.backends.log)
        self._budgets = ProcessBudgets()

    async def handle(self, records: list[Record[bytes]]) -> None:
        """Accept or refuse each record. Those over the caller's rate are retried when it allows."""
        caller = self._topics.caller_of(records[0].topic) or ""
        waiting = deque(await self._handled.unhandled(records))
        while waiting:
            first, memory = waiting[0].record.offset, RequestMemory(self._budgets)
            memory.caller = caller
            try:
                key = await self._keyring.by_caller(caller)
                await self._accept(caller, key, await self._next_chunk(key, waiting, memory))
            except RateLimited as limited:
                rest = [record for record in records if record.offset >= first]
                later = RetryAfter(min(limited.wait, _LONGEST_PAUSE))
                raise BatchFailure(dict.fromkeys(rest, later)) from None
            finally:
                memory.release_all()

    async def _next_chunk(
        self, key: ApiKey | None, waiting: deque[RequestRecord], memory: RequestMemory
    ) -> _Chunk:
        """Validate records from the front of `waiting`, until the chunk is full."""
        rate = key and key.limits and key.limits.rate
        most = min(rate / _CHUNKS_A_SECOND, MAX_RECIPIENTS) if rate else MAX_RECIPIENTS
        chunk, messages, size = _Chunk(), 0, 0
        while waiting and messages < most and size < MIB:
            source = waiting.popleft()
            size += len(source.record.value or b"")
            try:
                admitted = await self._admit(key, source, memory)
            except Exception as error:
                chunk.refused.append((source, _refusal_or_raise(error, source)))
                if memory.holds_any:
                    break
                continue
            chunk.admitted.append(admitted)
            messages += len(admitted.valid.targets)
            size += admitted.valid.size
            if memory.holds_any:  # To wait for more while holding some could deadlock.
                break
        return chunk

    async def _admit(
        self, key: ApiKey | None, source: RequestRecord, memory: RequestMemory
    ) -> _Admitted:
        if key is None:
            raise Problem(401, "unauthorized", "This caller has no live API key that may send.")
        check_timestamp(source.timestamp, time.time(), self._retention)
        request = cast(MessageRequest, decode_body(source.record.value or b"", MessageRequest))
        if request.app in self._apps:  # Before its templates are read, as over HTTP.
            require_app(key, request.app)
        requests = await memory.expand_async(lambda: self._preparer.prepare([request]))
        idempotency_key, lifetime = idempotency_of(source.headers)
        [valid] = await self._admission.check(key, requests, idempotency_key)
        return _Admitted(source, valid, idempotency_key, lifetime)

    async def _accept(self, caller: str, key: ApiKey | None, chunk: _Chunk) -> None:
        accepted: list[RequestRecord] = []
        if key and chunk.admitted:
            await self._admission.charge(key, [each.valid for each in chunk.admitted])
            entries: list[Entry] = []
            for each, reserved in zip(
                chunk.admitted, await self._reservations(key, chunk.admitted), strict=True
            ):
                if isinstance(reserved, InvalidField):
                    chunk.refused.append((each.source, problem_of(reserved).body))
                    continue
                accepted.append(each.source)
                if reserved:
                    with intake_span(each.source.headers) as trace:
                        origin = Origin.of(key, reserved, trace)
                    entries.append((origin, each.valid, count(reserved.first_serial)))
            await self._intake.append_each(entries)
        if chunk.refused:
            await self._refusals.write(chunk.refused)
        await self._handled.add(accepted, [source for source, _ in chunk.refused])
        metrics.REQUEST_RECORDS.labels(caller, "accepted").inc(len(accepted))
        metrics.REQUEST_RECORDS.labels(caller, "refused").inc(len(chunk.refused))

    async def _reservations(
        self, key: ApiKey, admitted: Sequence[_Admitted]
    ) -> list[Reservation | InvalidField | None]:
        """Return what each record's ids follow from, or None if it repeats an enqueued request."""
        own = [self._own_reservation(each) for each in admitted]
        lookups = {
            place: self._intake.reserve(
                key, each.valid, each.idempotency_key, each.key_lifetime, own[place]
            )
            for place, each in enumerate(admitted)
            if each.idempotency_key is not None
        }
        results: list[Reservation | InvalidField | None] = list(own)
        found = await asyncio.gather(*lookups.values(), return_exceptions=True)
        for place, result in zip(lookups, found, strict=True):
            if isinstance(result, BaseException) and not isinstance(result, InvalidField):
                raise result
            results[place] = result
        return results

    def _own_reservation(self, admitted: _Admitted) -> Reservation:
        source = admitted.source
        serial = source.identity.first_serial(
            len(admitted.valid.targets), owns_position=source.owns_position
        )
        return Reservation(b"", source.timestamp, serial, self._intake.default_ttls)


def _refusal_or_raise(error: Exception, source: RequestRecord) -> ProblemBody:
    """Return the API's answer to an error. An outage is raised, so that the record is retried."""
    problem = problem_of(error).body
    if problem.status == 503:
        raise error
    if problem.status == 500:
        record = source.record
        fields = {"topic": record.topic, "partition": record.partition, "offset": record.offset}
        logger.error("a request record could not be read", extra=fields, exc_info=error)
    return problem
