"""/v1/bounces and /bounces/{provider}: reports of bounces and complaints."""

import logging
from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pabal.domain.messages import InvalidField
from pabal.framework.http.bodies import read_body
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra import metrics
from pabal.infra.field_errors import matching
from pabal.infra.request_fields import Label, RequestBody
from pabal.providers.smtp import SmtpSettings
from pabal.providers.vendor import NotAuthentic
from pabal.suppressions.feedback import FeedbackRecorder
from pabal.suppressions.rules import EmailFeedback, FeedbackType
from pabal.suppressions.ses import message_id_in, read_ses_notification
from pabal.suppressions.sns import SnsVerifier

logger = logging.getLogger(__name__)

_MAX_SNS_BYTES = 1024 * 1024
"""A message of SNS has up to 256 KiB, and grows when it is escaped as JSON."""
_EnhancedStatus = Annotated[
    str, matching(r"^[45]\.[0-9]{1,3}\.[0-9]{1,3}$(?!\n)", "an enhanced status, such as 5.1.1")
]


class BounceRequest(RequestBody, frozen=True):
    """A bounce or a complaint that your mail server or vendor reported."""

    type: FeedbackType
    email: str
    message_id: (
        Annotated[str, Meta(max_length=400, description="The id, or the Message-ID header.")] | None
    ) = None
    code: _EnhancedStatus | None = None
    app: Label | None = None


class BounceRoutes(RouteGroup):
    """A key's report affects only its app. A provider's hard bounce affects every app."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._recorder = FeedbackRecorder(wiring)
        self._verifiers = {
            name: SnsVerifier(table)
            for name, _, table in self.settings.vendors
            if isinstance(table, SmtpSettings) and table.sns_topics
        }

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                "POST",
                "/v1/bounces",
                self.report_bounce,
                "users",
                204,
                BounceRequest,
                is_audited=True,
            )
        ]

    def open_routes(self) -> list[Route]:
        return [Route("/bounces/{provider}", self._receive, methods=["POST"])]

    async def report_bounce(self, call: Call) -> None:
        """Report a bounce or a complaint. With `message_id`, that message's status changes too.

        A hard bounce or a complaint suppresses the address for this app.
        """
        given: BounceRequest = call.body
        app = self.app_of(call, given.app)
        email = self.recipients.address("email", given.email)
        message_id = given.message_id and message_id_in(given.message_id)
        feedback = EmailFeedback(given.type, email, message_id, given.code)
        sent = await self._recorder.find(feedback)
        if given.message_id is not None and not (sent and sent[0].app == app):
            reason = "is not that of an email that the app sent to this address"
            raise InvalidField("message_id", reason, "unknown_message")
        await self._recorder.suppress(feedback, app, f"key:{call.key.name}")
        if sent:
            await self._recorder.change_status(feedback, sent)

    async def _receive(self, request: Request) -> Response:
        provider = request.path_params["provider"]
        if (verifier := self._verifiers.get(provider)) is None:
            raise Problem(404, "not_found", "There is no such provider with sns_topics.")
        try:
            message = await verifier.verified(await read_body(request, _MAX_SNS_BYTES))
            if message.type == "SubscriptionConfirmation":
                await verifier.confirm(message)
        except NotAuthentic as refusal:
            metrics.WEBHOOKS_REFUSED.labels(provider).inc()
            raise Problem(401, "unauthorized", str(refusal)) from None
        if message.type == "Notification":
            await self._record(provider, message.message)
        else:
            logger.info("an SNS subscription changed", extra={"type": message.type})
        return Response()

    async def _record(self, provider: str, notification: str) -> None:
        try:
            reports = read_ses_notification(notification)
        except msgspec.DecodeError:  # SES tests a new topic with plain text.
            logger.info("an SNS message is no SES notification", extra={"provider": provider})
            return
        source = f"provider:{provider}"
        for feedback in reports:
            if feedback.type == "bounce":  # First, since it does not depend on history.
                await self._recorder.suppress(feedback, None, source)
            sent = await self._recorder.find(feedback)
            if feedback.type == "complaint":
                await self._recorder.suppress(feedback, sent[0].app if sent else None, source)
            if sent:
                await self._recorder.change_status(feedback, sent)
