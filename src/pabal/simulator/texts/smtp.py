"""A mail submission server that demands STARTTLS and AUTH. aiosmtpd speaks the protocol."""

import asyncio
import email.policy
import logging
import re
import ssl
import time
from email.message import EmailMessage
from email.utils import parseaddr
from typing import Any, AnyStr, cast

from aiosmtpd import smtp
from msgspec.structs import replace

from pabal.simulator import faults
from pabal.simulator.connection import Peer
from pabal.simulator.credentials import HOST
from pabal.simulator.messages import HttpRequest, HttpResponse
from pabal.simulator.record import Content, Fate
from pabal.simulator.responder import ResponsePlan
from pabal.simulator.texts.responder import TextResponder
from pabal.simulator.texts.server import TextSimulator
from pabal.simulator.texts.text_store import Text
from pabal.simulator.texts.vendor import ResultCodes, SendBatch, TextVendorRules
from pabal.simulator.vendor import ConnectionState

logger = logging.getLogger(__name__)

SETTINGS = {
    "type": "smtp",
    "username": "pabal",
    "password": "simulator-password",
    "sender": "pabal@example.com",
}

_ADDRESS = re.compile(r"[^@]+@[^@.\s]+(\.[^@.\s]+)+")
_CODES = ResultCodes(delivered="2.0.0", network_fault="4.4.1", no_subscriber="5.1.1")
_QUEUED = HttpResponse(250, body=b"2.0.0 Queued")


class SmtpRules(TextVendorRules):
    """Checks each submitted email, as the simulated mail server's rules.

    An email is passed as a request whose `path` has the envelope's recipients, one on each line.
    """

    name = "smtp"
    protocols = ("smtp",)
    throttle_status = 451
    throttle_reason = "4.7.1"
    code_pattern = r"[45][0-9]{2}( [45]\.[0-9]{1,3}\.[0-9]{1,3})?"

    def read(self, request: HttpRequest, now: float) -> SendBatch:
        body = request.body.decode(errors="replace")
        try:
            headers, content = _parse(request.body)
        except (LookupError, ValueError, AttributeError, RecursionError):
            headers, content = {}, Content("EMAIL", "")
        texts = [Text(to, replace(content), body, now) for to in request.path.splitlines()]
        if parseaddr(headers.get("from", ""))[1] != SETTINGS["sender"]:
            return SendBatch(texts, self.refuse(request, 550, "5.7.1", now), headers)
        return SendBatch(texts, lambda: _QUEUED, headers)

    def refuse(
        self, request: HttpRequest, status: int, reason: str | None, now: float
    ) -> HttpResponse:
        reason = " ".join((reason or f"{status // 100}.0.0").split())
        return HttpResponse(status, body=f"{reason} Refused".encode(), reason=reason)

    def codes(self, text: Text) -> ResultCodes:
        return _CODES


class MailSimulator(TextSimulator):
    @property
    def url(self) -> str:
        return f"smtp://{HOST}:{self.port}"

    async def _listen(self, port: int, tls: ssl.SSLContext) -> asyncio.Server:
        # Below this level aiosmtpd logs every command, addresses included.
        smtp.log.setLevel(logging.ERROR)
        return await asyncio.get_running_loop().create_server(
            lambda: _Conversation(self._responder, self._connections, tls), HOST, port, backlog=1024
        )


class _Conversation(smtp.SMTP):
    """One SMTP connection. It is its own handler: aiosmtpd calls the `handle_` methods."""

    def __init__(self, responder: TextResponder, peers: set[Peer], tls: ssl.SSLContext) -> None:
        super().__init__(
            self,
            hostname="localhost",
            tls_context=tls,
            require_starttls=True,
            auth_required=True,
            authenticator=self._check_login,
            enable_SMTPUTF8=True,
            loop=asyncio.get_running_loop(),
        )
        self._responder = responder
        self._peers = peers
        responder.record.counts.connections += 1
        self._known_as = ConnectionState(responder.record.counts.connections)
        self._messages = 0
        self._forced_fate: Fate | None = None
        self._socket: asyncio.Transport | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # It is called again after STARTTLS.
        self._socket = self._socket or cast(asyncio.Transport, transport)
        self._peers.add(self)
        super().connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._peers.discard(self)
        super().connection_lost(error)

    async def push(self, status: AnyStr) -> None:
        if self._forced_fate is None:
            await super().push(status)

    async def handle_exception(self, error: Exception) -> str:
        if not isinstance(error, smtp.TLSSetupException):
            logger.error("The mail simulator failed", exc_info=error)
        return "451 4.3.0 Local error"

    def announce_stream_limit(self) -> None:
        """Do nothing, since SMTP has no streams."""

    def go_away(self, last_stream: int | None = None, reason: str | None = None) -> None:
        if self._forced_fate is None and self.transport is not None:
            self._forced_fate = Fate.DROPPED
            cast(asyncio.Transport, self.transport).write(b"421 4.3.2 Shutting down\r\n")
            self.transport.close()

    def silence(self) -> None:
        self._forced_fate = self._forced_fate or Fate.HUNG

    def drop(self) -> None:
        self._forced_fate = Fate.DROPPED
        if self._socket is not None:
            self._socket.abort()

    async def handle_EHLO(
        self, _: Any, session: smtp.Session, __: Any, hostname: str, responses: list[str]
    ) -> list[str]:
        session.host_name = hostname
        return [responses[0], "250-PIPELINING", *responses[1:]]

    async def handle_MAIL(
        self, _: Any, __: Any, envelope: smtp.Envelope, address: str, options: list[str]
    ) -> str:
        if self._responder.vendor.revoked:
            return "530 5.7.0 Authentication required"
        if address != SETTINGS["sender"]:
            return "553 5.7.1 The sender is not this account's"
        envelope.mail_from = address
        envelope.mail_options += options
        return "250 2.1.0 OK"

    async def handle_RCPT(
        self, _: Any, __: Any, envelope: smtp.Envelope, address: str, options: list[str]
    ) -> str:
        responder, now = self._responder, time.time()
        if not _ADDRESS.fullmatch(address):
            refusal: str | None = "553 5.1.3"
        elif address in responder.vendor.dead_tokens:
            refusal = "550 5.1.1"
        else:
            refusal = responder.refusal_for(address)
        if refusal is None:
            envelope.rcpt_tos.append(address)
            return "250 2.1.5 OK"
        request = HttpRequest("RCPT", address, {}, stream=self._messages + 1)
        response = responder.vendor.refuse(request, int(refusal[:3]), refusal[4:], now)
        batch = SendBatch([Text(address, Content("EMAIL", ""), "", now)], response)
        plan = ResponsePlan(response, received=responder.note(batch, request, self._known_as, now))
        responder.end(plan, self._forced_fate or Fate.ANSWERED, now)
        return _reply(response)

    async def handle_DATA(self, _: Any, __: Any, envelope: smtp.Envelope) -> str:
        self._messages += 1
        recipients, content = "\n".join(envelope.rcpt_tos), envelope.original_content or b""
        request = HttpRequest("DATA", recipients, {}, content, stream=self._messages)
        plan = self._responder.plan(request, self._known_as, time.time(), self._forced_fate)
        match plan.connection_fault:
            case faults.Hang():
                self.silence()
            case faults.GoAwayAfterReading(processed=False):
                self.go_away()
                self._forced_fate = Fate.UNPROCESSED
            case faults.DropAfterReading() | faults.ResetStream():
                self.drop()
        fate = Fate.ABANDONED
        try:
            if plan.delay and self._forced_fate is None:
                await asyncio.sleep(plan.delay)
            fate = Fate.ANSWERED
        finally:
            self._responder.end(plan, self._forced_fate or fate, time.time())
        if (
            isinstance(plan.connection_fault, faults.GoAwayAfterReading)
            or plan.response.status == 421
        ):
            self.loop.call_soon(self.go_away)
        return _reply(plan.response)

    def _check_login(
        self, _: Any, __: Any, ___: Any, mechanism: str, login: Any
    ) -> smtp.AuthResult:
        right = tuple(login) == (SETTINGS["username"].encode(), SETTINGS["password"].encode())
        return smtp.AuthResult(success=right and not self._responder.vendor.revoked, handled=False)


def _reply(response: HttpResponse) -> str:
    return f"{response.status} {' '.join(response.body.decode().split())}"


def _parse(raw: bytes) -> tuple[dict[str, str], Content]:
    message = email.message_from_bytes(raw, EmailMessage, policy=email.policy.default)
    headers = {name.lower(): str(value) for name, value in message.items()}
    content = Content("EMAIL", _part(message, "plain") or "", headers.get("subject"))
    content.sender, content.id = headers.get("from"), headers.get("message-id")
    content.html = _part(message, "html")
    return headers, content


def _part(message: EmailMessage, subtype: str) -> str | None:
    part = message.get_body((subtype,))
    return None if part is None else str(part.get_content()).replace("\r\n", "\n")
