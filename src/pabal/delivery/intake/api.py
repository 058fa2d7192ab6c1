"""/v1/messages: sending messages, and reading or cancelling one by its id."""

import time
from collections.abc import Awaitable, Callable, Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from pabal.delivery.completion import complete
from pabal.delivery.intake.accepting import Intake
from pabal.delivery.intake.admission import Admission
from pabal.delivery.intake.idempotency_headers import IDEMPOTENCY_HEADERS, idempotency_of
from pabal.delivery.intake.preparing import CallerRequestPreparer
from pabal.delivery.intake.requests import BatchRequest, MessageRequest
from pabal.delivery.intake.validation import Validator, ValidRequest
from pabal.delivery.records import RecordBuilder
from pabal.domain.events import AcceptedMessage, DeliveryEvent, SkippedFallback, Status
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.memory_budget import RequestMemory
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.history import search_views
from pabal.history.lookup import find_message, no_such_message
from pabal.history.opens import OpenStore
from pabal.history.store import HistoryStore
from pabal.history.timeline import Timeline, cancellations, timeline
from pabal.holds.store import HoldStore
from pabal.infra.tracing import intake_span
from pabal.templates.cache import TemplateCache


class SkippedFallbackOf(SkippedFallback, frozen=True):
    """A fallback channel that the message with this `id` will not use."""

    id: str


class Ids(Struct, omit_defaults=True):
    """One id a recipient, in order."""

    ids: list[str]
    skipped_fallbacks: list[SkippedFallbackOf] = []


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
    ) -> None:
        super().__init__(wiring)
        self._admission = admission
        self._preparer = CallerRequestPreparer(validator, templates, wiring)
        self._intake = intake
        self._apps = self.settings.apps
        self._erase_content = erase_content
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
            Endpoint("GET", f"{path}/{{id}}", self.get_message, "send", 200, returns=Timeline),
            Endpoint(
                "POST", f"{path}/{{id}}/cancel", self.cancel_message, "send", 200, returns=Timeline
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

    async def get_message(self, call: Call) -> Timeline:
        """What became of a message. Only an `admin` or `read` key reads other callers'."""
        message, events = await self._find(call)
        opened_at = await self._opens.opened_at(message.id)
        return search_views.as_seen_by(call.key, timeline(message, events, opened_at))

    async def cancel_message(self, call: Call) -> Timeline:
        """Stop a message that is scheduled, queued or retrying, and delete its content.

        Senders know within two seconds. A call to a vendor that has begun is not taken back.
        """
        message, events = await self._find(call)
        before = timeline(message, events)
        if before.status is not Status.CANCELLED:
            if before.final:
                raise Problem(409, "already_final", f"The message is already {before.status}.")
            now = time.time()
            await self._holds.cancel(message.id, now, message.expires_at)
            closed = cancellations(message, events, now)
            has_fallback = bool(message.fallback)
            completions = [complete(event, message.expires_at, has_fallback) for event in closed]
            await self.log.append(RecordBuilder(self.topics).to_complete(completions))
            events += closed
        ended = {event.delivery_id for event in events if event.status is Status.CANCELLED}
        await self._erase_content(message, ended)
        message = replace(message, content=None)
        return search_views.as_seen_by(call.key, timeline(message, events))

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
