"""Sending email over a pool of connections."""

import asyncio
from contextlib import suppress
from math import inf
from time import monotonic, time

from pabal.domain.messages import Attachment, Channel, Content, Delivery, InvalidField
from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers import credentials
from pabal.providers.http import exchange
from pabal.providers.smtp import mail
from pabal.providers.smtp.attachment_cache import AttachmentCache
from pabal.providers.smtp.session import SESSION_ERRORS, SmtpSession
from pabal.providers.smtp.settings import SmtpSettings
from pabal.providers.vendor import Vendor

QUEUE_SHARE = 0.5
"""The share of its time limit that a send may wait for a connection.

A send that began later could time out after its mail had already left.
"""
QUIT_TIMEOUT = 1.0
# Neither says anything about the server, so neither may count against it.
_ATTACHMENT_MISSING = Outcome(Verdict.PERMANENT, "attachment_missing", recipient_only=True)
_ATTACHMENT_UNAVAILABLE = Outcome(Verdict.RETRY, "attachment_unavailable", recipient_only=True)


class Smtp(Vendor[SmtpSettings]):
    """The SMTP provider. It keeps a pool of connections, each sending one email at a time."""

    settings_type = SmtpSettings
    runs_inline = True
    carries_attachments = True

    def __init__(self, name: str, settings: SmtpSettings, receipt_url: str | None) -> None:
        super().__init__(name, settings, receipt_url)
        credentials.check_ca_file(settings.ca_file)
        self._tls = settings.tls_context()
        self._composer = mail.MailComposer(settings.sender, settings.reply_to)
        # The platform sets `read_attachment` later, so it is looked up at each call.
        self._attachments = AttachmentCache(lambda file: self.read_attachment(file))
        self.capacity = 2 * settings.connections
        self._connection_slots = asyncio.Semaphore(settings.connections)
        self._idle: list[SmtpSession] = []
        self._has_accepted_mail = False
        self._last_account_refusal = (-inf, exchange.CLOSED)
        """When the server last refused to open a session for this account, and the outcome."""
        self._closed = False

    def check(self, channel: Channel, address: str, content: Content) -> None:
        mail.check(address, content)

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        began = monotonic()
        try:
            async with asyncio.timeout(time_limit * QUEUE_SHARE):
                await self._connection_slots.acquire()
        except TimeoutError:
            return exchange.QUEUE_TIMEOUT
        try:
            return await self._send_in_slot(delivery, began, began + time_limit)
        finally:
            self._connection_slots.release()

    async def close(self) -> None:
        """Close idle connections. A send in progress finishes, and then closes its own."""
        self._closed = True
        idle, self._idle = self._idle, []
        await asyncio.gather(*map(_quit, idle))

    async def _send_in_slot(self, delivery: Delivery, began: float, deadline: float) -> Outcome:
        """Send on an idle connection, or on a new one if there is none or the server closed it."""
        if self._closed:
            return exchange.CLOSED
        if time() >= delivery.message.expires_at:
            return exchange.EXPIRED
        try:
            files = await self._files(delivery.message.content, deadline)
            text = self._composer.write(delivery, time(), files)
        except FileNotFoundError:
            return _ATTACHMENT_MISSING
        except OSError:
            return _ATTACHMENT_UNAVAILABLE
        except InvalidField as error:
            return Outcome(Verdict.PERMANENT, f"invalid_{error.field}")
        session = self._pop_idle()
        if session:
            outcome = await self._send_on(session, delivery, text, deadline)
            if not session.hung_up:
                return outcome
        refused_at, refusal = self._last_account_refusal
        if refused_at > began:
            return refusal  # A whole queue trying a wrong password could get the account locked.
        session = SmtpSession(self.settings, self._tls, self._composer.domain)
        outcome = await self._send_on(session, delivery, text, deadline)
        if outcome.verdict is Verdict.ACCOUNT and not session.opened:
            self._last_account_refusal = (monotonic(), outcome)
        return outcome

    async def _files(self, content: Content, deadline: float) -> list[tuple[Attachment, bytes]]:
        """Load the attachments. Only a send that has a connection does, which bounds memory."""
        if not content.attachments:
            return []
        async with asyncio.timeout((deadline - monotonic()) * QUEUE_SHARE):
            return [(each, await self._attachments.lines_of(each)) for each in content.attachments]

    async def _send_on(
        self, session: SmtpSession, delivery: Delivery, text: bytes, deadline: float
    ) -> Outcome:
        sender, expires_at = self._composer.address, delivery.message.expires_at
        try:
            async with asyncio.timeout(deadline - monotonic()):
                sent = await session.send(sender, delivery.address, text, expires_at)
        except SESSION_ERRORS as error:
            return session.failed(error, self._has_accepted_mail)
        except asyncio.CancelledError:
            session.close()
            raise
        finally:
            self._release(session)
        if not sent:
            return exchange.EXPIRED
        self._has_accepted_mail = True
        return Outcome(Verdict.SENT, None, self._composer.message_id(delivery))

    def _release(self, session: SmtpSession) -> None:
        if session.is_usable() and not self._closed:
            self._idle.append(session)
        else:
            session.close()

    def _pop_idle(self) -> SmtpSession | None:
        """Take the most recently used connection, so that those the load does not need expire."""
        while self._idle:
            session = self._idle.pop()
            if session.is_usable():
                return session
            session.close()
        return None


async def _quit(session: SmtpSession) -> None:
    try:
        with suppress(*SESSION_ERRORS):
            async with asyncio.timeout(QUIT_TIMEOUT):
                await session.quit()
    finally:
        session.close()
