"""/v1/messages: sending, and looking up what became of it."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from pabal.api.endpoints import Call, Endpoint
from pabal.api.intake import Intake
from pabal.api.problems import Problem
from pabal.api.schemas import BatchRequest, Ids, MessageRequest, parameter
from pabal.api.template_cache import TemplateCache
from pabal.api.validation import Validator, ValidRequest
from pabal.domain import ids
from pabal.domain.masking import masked
from pabal.domain.timeline import Timeline, timeline
from pabal.store import Store

_IDEMPOTENCY_KEY = {"Idempotency-Key": "For 24 hours, a repeat gives the same ids and one send."}
_PAUSES_FOR_HISTORY = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.8)


@dataclass(frozen=True)
class MessageRoutes:
    validator: Validator
    templates: TemplateCache
    intake: Intake
    store: Store
    retention: int

    def endpoints(self) -> list[Endpoint]:
        path = "/v1/messages"
        return [
            Endpoint("POST", path, self.send, "send", 202, MessageRequest, Ids, _IDEMPOTENCY_KEY),
            Endpoint(
                "POST",
                f"{path}/batch",
                self.send_batch,
                "send",
                202,
                BatchRequest,
                Ids,
                _IDEMPOTENCY_KEY,
            ),
            Endpoint("GET", f"{path}/{{id}}", self.get_message, "send", 200, returns=Timeline),
        ]

    async def send(self, call: Call) -> Ids:
        """Send one message to each recipient. They are durable once this answers."""
        wordings = await self.templates.wordings([call.body])
        return await self._accept(call, [self.validator.message(call.body, wordings)])

    async def send_batch(self, call: Call) -> Ids:
        """Send several different messages. All are accepted, or all are refused."""
        wordings = await self.templates.wordings(call.body.messages)
        return await self._accept(call, self.validator.batch(call.body.messages, wordings))

    async def get_message(self, call: Call) -> Timeline:
        """What became of a message. Only an admin key reads other callers' messages."""
        message_id = call.request.path_params["id"]
        not_found = Problem(404, "not_found", "There is no such message.", "id")
        if not ids.is_message_id(message_id):
            raise not_found
        pauses = iter(_PAUSES_FOR_HISTORY)
        while (found := await self.store.history.read(message_id)) is None:
            if abs(time.time() - ids.accepted_at(message_id)) > self.retention:
                raise not_found  # The log no longer holds anything that history could be behind on.
            if (pause := next(pauses, None)) is None:
                raise Problem.try_again("history_behind", "History has not reached it yet.")
            await asyncio.sleep(pause)
        message, steps = found
        if "admin" not in call.key.scopes:
            if message.caller != call.key.name:
                raise not_found
            if message.kind in ("phone", "email"):
                message = replace(message, to=masked(message.to))
        return timeline(message, steps)

    async def _accept(self, call: Call, requests: Sequence[ValidRequest]) -> Ids:
        key = call.request.headers.get("idempotency-key")
        key = None if key is None else parameter(key, "Idempotency-Key")
        return Ids(await self.intake.accept(call.key.name, requests, key))
