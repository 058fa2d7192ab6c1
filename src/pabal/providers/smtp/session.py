"""One connection to an SMTP server, which tracks its stage so that failures can be classified."""

import socket
import ssl
from asyncio import Transport
from time import monotonic, time
from typing import cast

import aiosmtplib
from aiosmtplib import SMTPException, SMTPResponseException, SMTPServerDisconnected

from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.http import exchange
from pabal.providers.http.descriptors import is_out_of_descriptors
from pabal.providers.smtp.pipeline import SmtpPipeline, SmtpReply
from pabal.providers.smtp.replies import SmtpStage, classify
from pabal.providers.smtp.settings import SmtpSettings

IDLE_LIMIT = 60.0
"""Seconds after which an idle connection is dropped, since a firewall may have forgotten it."""
SESSION_ERRORS = (SMTPException, OSError, ValueError)

_CLOSING = 421
_DISCONNECTED = Outcome(Verdict.RETRY, "disconnected")
_NOT_OFFERED = {
    SmtpStage.TLS: Outcome(Verdict.ACCOUNT, "starttls_not_offered"),
    SmtpStage.AUTH: Outcome(Verdict.ACCOUNT, "auth_not_offered"),
}


class SmtpSession:
    """An SMTP connection that opens when its first message is sent.

    Its coroutines raise `SESSION_ERRORS`, and have no time limit. `close` it after cancelling one.
    """

    def __init__(self, settings: SmtpSettings, tls: ssl.SSLContext, our_name: str) -> None:
        self.opened = False
        self.hung_up = False
        """Whether the last error only means that the connection ended, so a new one may work."""
        self._stage = SmtpStage.CONNECT
        self._settings = settings
        self._client = aiosmtplib.SMTP(
            hostname=settings.host,
            port=settings.port,
            local_hostname=our_name,
            use_tls=settings.security == "tls",
            start_tls=False,
            tls_context=tls,
            timeout=None,
        )
        self._transport: Transport | None = None
        self._pipeline: SmtpPipeline | None = None
        self._can_pipeline = False
        self._in_transaction = False
        self._used_at = monotonic()

    def is_usable(self) -> bool:
        is_open = self._pipeline is not None and self._pipeline.is_open()
        return is_open and monotonic() - self._used_at < IDLE_LIMIT

    async def send(self, sender: str, recipient: str, mail: bytes, expires_at: float) -> bool:
        """Send one email, and return True, or False if it expired before it could be written.

        No line of `mail` may start with a dot.
        """
        pipeline = self._pipeline or await self._open()
        self._used_at = monotonic()
        commands = [
            (SmtpStage.MAIL, f"MAIL FROM:<{sender}>\r\n"),
            (SmtpStage.RCPT, f"RCPT TO:<{recipient}>\r\n"),
            (SmtpStage.DATA, "DATA\r\n"),
        ]
        if self._in_transaction:
            commands.insert(0, (SmtpStage.MAIL, "RSET\r\n"))
        self._in_transaction = True
        for group in [commands] if self._can_pipeline else [[each] for each in commands]:
            await self._run(pipeline, group)
        if time() >= expires_at:
            self.close()
            return False
        answered = pipeline.exchange(mail + b".\r\n", 1)
        self._stage = SmtpStage.MESSAGE
        await answered
        self._check(pipeline.replies, [SmtpStage.MESSAGE])
        self._in_transaction = False
        return True

    def failed(self, error: Exception, has_accepted_mail: bool) -> Outcome:
        """Return the outcome for an error that `send` raised.

        This closes the connection, unless only this message was refused.
        """
        if isinstance(error, SMTPResponseException):
            self.hung_up = error.code == _CLOSING and self._stage is SmtpStage.MAIL
            if not self.opened or error.code == _CLOSING or not 400 <= error.code < 600:
                self.close()
            return classify(self._stage, error.code, error.message, has_accepted_mail)
        self.close()
        if self._stage is SmtpStage.MESSAGE:
            return exchange.TIMEOUT if isinstance(error, TimeoutError) else exchange.CONNECTION_LOST
        if isinstance(error, TimeoutError):
            return Outcome(Verdict.RETRY, f"{self._stage}_timeout")
        self.hung_up = True
        if type(error) is SMTPException:
            return _NOT_OFFERED.get(self._stage, _DISCONNECTED)
        return _DISCONNECTED if self.opened else _never_opened(error.__cause__ or error)

    async def quit(self) -> None:
        if self._pipeline:
            await self._pipeline.exchange(b"QUIT\r\n", 1)

    def close(self) -> None:
        # A plain close would go on to write what is buffered, and wait for the server's TLS.
        if self._transport:
            self._transport.abort()
            self._transport = None
        self._pipeline = None
        self._client.close()

    async def _open(self) -> SmtpPipeline:
        client, settings = self._client, self._settings
        await client.connect()
        self._transport = cast(Transport, client.transport)
        await client.ehlo()
        if settings.security == "starttls":
            self._stage = SmtpStage.TLS
            await client.starttls()
            await client.ehlo()
        if settings.username and settings.password:
            self._stage = SmtpStage.AUTH
            await client.login(settings.username, settings.password)
        if client.transport is None:
            raise SMTPServerDisconnected("closed after signing in")
        self._can_pipeline = client.supports_extension("pipelining")
        self._pipeline = SmtpPipeline(cast(Transport, client.transport))
        self.opened = True
        return self._pipeline

    async def _run(self, pipeline: SmtpPipeline, commands: list[tuple[SmtpStage, str]]) -> None:
        """Send commands in one write, and raise for the first that is not accepted."""
        stages = [stage for stage, _ in commands]
        try:
            await pipeline.exchange("".join([line for _, line in commands]).encode(), len(stages))
        finally:  # A time-out is blamed on the first command that has no reply.
            self._stage = stages[min(len(pipeline.replies), len(stages) - 1)]
        self._check(pipeline.replies, stages)

    def _check(self, replies: list[SmtpReply], stages: list[SmtpStage]) -> None:
        for index, stage in enumerate(stages):
            self._stage = stage
            if index == len(replies):
                raise SMTPServerDisconnected("closed before its reply")
            code, text = replies[index]
            if code // 100 != (3 if stage is SmtpStage.DATA else 2):
                if replies[-1].code // 100 == 3:  # It awaits a message all the same.
                    self.close()
                raise SMTPResponseException(code, text)


def _never_opened(cause: BaseException) -> Outcome:
    if is_out_of_descriptors():
        return exchange.OUT_OF_DESCRIPTORS
    if isinstance(cause, ssl.SSLCertVerificationError):
        return exchange.UNTRUSTED
    if isinstance(cause, ssl.SSLError):
        return exchange.TLS_FAILED
    return exchange.DNS_FAILED if isinstance(cause, socket.gaierror) else exchange.CONNECT_FAILED
