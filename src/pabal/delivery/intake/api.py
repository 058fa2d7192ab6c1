"""/v1/messages: sending messages, and reading or cancelling one by its id."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace
from starlette.responses import Response

from pabal.delivery.completion import complete
from pabal.delivery.intake.accepting import Intake
from pabal.delivery.intake.admission import Admission
from pabal.delivery.intake.explanation import (
    ExplainedTimeline,
    cancellation_state,
    explained,
    holds_that_stopped,
)
from pabal.delivery.intake.idempotency_headers import IDEMPOTENCY_HEADERS, idempotency_of
from pabal.delivery.intake.preparing import CallerRequestPreparer
from pabal.delivery.intake.requests import BatchRequest, MessageRequest
from pabal.delivery.intake.validation import Validator, ValidRequest
from pabal.delivery.records import RecordBuilder
from pabal.domain import ids
from pabal.domain.events import AcceptedMessage, DeliveryEvent, SkippedFallback, Status
from pabal.framework.http.endpoints import Call, Endpoint, json_response
from pabal.framework.http.memory_budget import RequestMemory
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.history import search_views
from pabal.history.lookup import find_message, no_such_message
from pabal.history.opens import OpenStore
from pabal.history.store import HistoryStore
from pabal.history.timeline import cancellations, timeline
from pabal.holds.store import HoldStore
from pabal.infra.tracing import intake_span
from pabal.settings.table import DAY
from pabal.templates.cache import TemplateCache

_CANCEL_POLL_DELAYS = (0.1, 0.2, 0.2, *[0.5] * 9)


class SkippedFallbackOf(SkippedFallback, frozen=True):
    """A fallback channel that the message with this `id` will not use."""

    id: str


class Ids(Struct, omit_defaults=True):
    """One id a recipient, in order."""

    ids: list[str]
    skipped_fallbacks: list[SkippedFallbackOf] = []

    @property
    def id(self) -> str | None:
        """The id of the only message, by which an audit entry names it."""
        return self.ids[0] if len(self.ids) == 1 else None


class MessageRoutes(RouteGroup):
    """The routes that a calling service uses for its own messages."""

    def __init__(
        self,
        wiring: Wiring,
        admission: Admission,
        validator: Validator,
        templates: TemplateCache,
        intake: Intake,
        erase_content: Callable[[AcceptedMessage, Collection[int]], Awaitable[None]],
        withdraw_from_digest: Callable[[str], Awaitable[bool]],
    ) -> None:
        super().__init__(wiring)
        self._admission = admission
        self._preparer = CallerRequestPreparer(validator, templates, wiring)
        self._intake = intake
        self._apps = self.settings.apps
        self._erase_content = erase_content
        self._withdraw_from_digest = withdraw_from_digest
        self._history = HistoryStore(self.database)
        self._opens = OpenStore(self.database)
        self._holds = HoldStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        path = "/v1/messages"
        return [
            Endpoint(
                "POST", path, self.send, "send", 202, MessageRequest, Ids, IDEMPOTENCY_HEADERS
            ),
            Endpoint(
                "POST",
                f"{path}/batch",
                self.send_batch,
                "send",
                202,
                BatchRequest,
                Ids,
                IDEMPOTENCY_HEADERS,
            ),
            Endpoint(
                "GET", f"{path}/{{id}}", self.get_message, "send", 200, returns=ExplainedTimeline
            ),
            Endpoint(
                "POST",
                f"{path}/{{id}}/cancel",
                self.cancel_message,
                "send",
                200,
                returns=ExplainedTimeline,
            ),
        ]

    async def send(self, call: Call) -> Ids:
        """Send one message to each recipient. They are durable once this answers."""
        self.app_of(call, call.body.app)
        return await self._accept(call, [call.body], is_batch=False)

    async def send_batch(self, call: Call) -> Ids:
        """Send several different messages. All are accepted, or all are refused."""
        for app in {each.app for each in call.body.messages} & self._apps:
            self.app_of(call, app)  # Before its templates are read. Validation names unknown apps.
        return await self._accept(call, call.body.messages, is_batch=True)

    async def get_message(self, call: Call) -> ExplainedTimeline:
        """What became of a message. Only an `admin` or `read` key reads other callers'."""
        return await self._explain(call, *await self._find(call))

    async def cancel_message(self, call: Call) -> Response:
        """Stop a message that is scheduled, queued or retrying, and delete its content.

        200 means that it will not be sent, and 409 that it is too late. If neither is certain
        within five seconds the answer is 202: read the message until it is final.
        """
        message, events = await self._find(call)
        before = timeline(message, events)
        if before.status is not Status.CANCELLED:
            if before.final:
                raise Problem(409, "already_final", f"The message is already {before.status}.")
            events += await self._cancel(message, events, call.key.name)
        ended = {event.delivery_id for event in events if event.status is Status.CANCELLED}
        await self._erase_content(message, ended)
        for pause in _CANCEL_POLL_DELAYS:
            if cancellation_state(timeline(message, events)) != "pending":
                break
            await asyncio.sleep(pause)
            _, stored = await self._find(call)
            events = [*stored, *(event for event in events if event not in stored)]
        after = await self._explain(call, replace(message, content=None), events)
        state = cancellation_state(after)
        if state == "too_late":
            where = "into a digest" if after.digest else "to a vendor"
            detail = f"It is too late: the message has gone {where}, and is {after.status}."
            raise Problem(409, "too_late", f"{detail} No further attempt will be made.")
        return json_response(after, 200 if state == "stopped" else 202)

    async def _cancel(
        self, message: AcceptedMessage, events: Sequence[DeliveryEvent], by: str
    ) -> list[DeliveryEvent]:
        """Record a cancellation, end what no sender can be sending, and return those endings.

        History may lag, so a delivery that shows as waiting is ended here only if its hold is still
        in force, or its digest's window still open. A sender ends any other.
        """
        now = time.time()
        await self._holds.cancel(
            message.id, now, message.expires_at, by, self.settings.history.days * DAY
        )
        awaits_digest = any(event.reason == "digest" for event in events)
        if awaits_digest and not await self._withdraw_from_digest(message.id):
            return []
        holds = await self._holds.not_ended_by(float("inf"))
        since = min((h.placed_at for h in holds if h.selector.matches(message)), default=now)
        held = {e.delivery_id for e in events if e.reason == "held" and since <= e.at < now}
        closed = [e for e in cancellations(message, events, now) if e.delivery_id in {0, *held}]
        completions = [complete(e, message.expires_at, bool(message.fallback)) for e in closed]
        await self.log.append(RecordBuilder(self.topics).to_complete(completions))
        return closed

    async def _explain(
        self, call: Call, message: AcceptedMessage, events: Sequence[DeliveryEvent]
    ) -> ExplainedTimeline:
        opened_at, cancellation, holds = await asyncio.gather(
            self._opens.opened_at(message.id),
            self._holds.cancellation_of(message.id),
            self._holds.not_ended_by(ids.accepted_at(message.id)),
        )
        shown = search_views.as_seen_by(call.key, timeline(message, events, opened_at))
        holds = holds_that_stopped(message, events, shown.status, holds)
        return explained(shown, cancellation, holds, self.settings, time.time())

    async def _find(self, call: Call) -> tuple[AcceptedMessage, list[DeliveryEvent]]:
        """Return the path's message and its events, waiting a few seconds for history."""
        found = await find_message(self._history, self.settings, call.request.path_params["id"])
        key, is_read = call.key, call.request.method != "POST"
        is_any_callers = key.reads_other_callers if is_read else key.is_admin
        if not (key.may_use(found[0].app) and (is_any_callers or found[0].caller == key.name)):
            raise no_such_message()
        return found

    async def _accept(self, call: Call, given: Sequence[MessageRequest], is_batch: bool) -> Ids:
        """Validate the requests, charge them to the key's limits, and enqueue them."""
        memory = RequestMemory.of(call.request)
        requests = await memory.expand_async(lambda: self._preparer.prepare(given, is_batch))
        headers = call.request.headers
        key, lifetime = idempotency_of(headers)
        requests = await self._admission.check(call.key, requests, key)
        await self._admission.charge(call.key, requests)
        with intake_span(headers) as trace:
            accepted = await self._intake.accept(call.key, requests, key, lifetime, trace)
        return Ids(accepted, _skipped_fallbacks(accepted, requests))


def _skipped_fallbacks(
    message_ids: Sequence[str], requests: Sequence[ValidRequest]
) -> list[SkippedFallbackOf]:
    targets = (target for valid in requests for target in valid.targets)
    return [
        SkippedFallbackOf(skipped.channel, skipped.field, skipped.detail, message_id)
        for message_id, target in zip(message_ids, targets, strict=True)
        for skipped in target.skipped_fallbacks
    ]
