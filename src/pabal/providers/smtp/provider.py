"""Sending email over a pool of connections."""

import asyncio
from contextlib import suppress
from math import inf
from time import monotonic, time

from pabal.domain.messages import Channel, Content, Delivery, InvalidField
from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers import credentials
from pabal.providers.http import exchange
from pabal.providers.smtp import mail
from pabal.providers.smtp.session import FAULTS, Session
from pabal.providers.smtp.settings import SmtpSettings
from pabal.providers.vendor import Vendor

QUEUE_SHARE = 0.5
"""Of the time limit. A send that began later could be cut off when its mail had already left."""
QUIT_LIMIT = 1.0


class Smtp(Vendor[SmtpSettings]):
    settings_type = SmtpSettings

    def __init__(self, name: str, settings: SmtpSettings, receipt_url: str | None) -> None:
        super().__init__(name, settings, receipt_url)
        credentials.check_ca_file(settings.ca_file)
        self._tls = settings.tls_context()
        self._letterhead = mail.Letterhead(settings.sender, settings.reply_to)
        self.capacity = 2 * settings.connections
        self._turns = asyncio.Semaphore(settings.connections)
        self._idle: list[Session] = []
        self._proven = False
        self._shut_out = (-inf, exchange.CLOSED)
        """When the server last refused the account a session, and how."""
        self._closed = False

    def check(self, channel: Channel, address: str, content: Content) -> None:
        mail.check(address, content)

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        began = monotonic()
        try:
            async with asyncio.timeout(time_limit * QUEUE_SHARE):
                await self._turns.acquire()
        except TimeoutError:
            return exchange.QUEUE_TIMEOUT
        try:
            return await self._take_turn(delivery, began, began + time_limit)
        finally:
            self._turns.release()

    async def close(self) -> None:
        """A send that has a connection finishes, and then closes it."""
        self._closed = True
        idle, self._idle = self._idle, []
        await asyncio.gather(*map(_take_leave, idle))

    async def _take_turn(self, delivery: Delivery, began: float, deadline: float) -> Outcome:
        if self._closed:
            return exchange.CLOSED
        if time() >= delivery.message.expires_at:
            return exchange.EXPIRED
        try:
            text = self._letterhead.write(delivery, time())
        except InvalidField as error:
            return Outcome(Verdict.PERMANENT, f"invalid_{error.field}")
        session = self._reusable()
        if session:
            outcome = await self._use(session, delivery, text, deadline)
            if not session.hung_up:
                return outcome
        refused_at, refusal = self._shut_out
        if refused_at > began:
            return refusal  # A whole queue trying a wrong password could get the account locked.
        session = Session(self.settings, self._tls, self._letterhead.domain)
        outcome = await self._use(session, delivery, text, deadline)
        if outcome.verdict is Verdict.ACCOUNT and not session.opened:
            self._shut_out = (monotonic(), outcome)
        return outcome

    async def _use(
        self, session: Session, delivery: Delivery, text: bytes, deadline: float
    ) -> Outcome:
        sender, expires_at = self._letterhead.address, delivery.message.expires_at
        try:
            async with asyncio.timeout(deadline - monotonic()):
                sent = await session.send(sender, delivery.address, text, expires_at)
        except FAULTS as fault:
            return session.failed(fault, self._proven)
        except asyncio.CancelledError:
            session.close()
            raise
        finally:
            self._put_back(session)
        if not sent:
            return exchange.EXPIRED
        self._proven = True
        return Outcome(Verdict.SENT, None, self._letterhead.message_id(delivery))

    def _put_back(self, session: Session) -> None:
        if session.is_usable() and not self._closed:
            self._idle.append(session)
        else:
            session.close()

    def _reusable(self) -> Session | None:
        """The one used last, so that connections which the load does not need fall idle."""
        while self._idle:
            session = self._idle.pop()
            if session.is_usable():
                return session
            session.close()
        return None


async def _take_leave(session: Session) -> None:
    try:
        with suppress(*FAULTS):
            async with asyncio.timeout(QUIT_LIMIT):
                await session.quit()
    finally:
        session.close()
