"""Erases a user from every feature.

A feature that stores data by user or by address adds a line to `UserEraser._erase_recipients`. One
that stores data by message id adds a line to `messages.erase_related` instead.
"""

import time
from collections.abc import Callable, Sequence

from pabal.categories.count_store import RecipientCountStore
from pabal.categories.preference_store import PreferenceStore
from pabal.consent.inherited_refusals import keep_refusals
from pabal.consent.store import ConsentStore
from pabal.dead_letters.store import DeadLetterStore
from pabal.erasure.messages import MessageEraser
from pabal.history.erasure import Recipient, scopes_of
from pabal.inbox.store import InboxStore
from pabal.infra.sql.database import Database
from pabal.suppressions.store import SuppressionStore
from pabal.users.registry import DeviceRegistry, UserRegistry
from pabal.users.store import UserProfile


class UserEraser:
    """Erases users. For `remember_for` seconds, older events in the log cannot bring one back."""

    def __init__(
        self, database: Database, remember_for: float, clock: Callable[[], float] = time.time
    ) -> None:
        self._clock = clock
        self._remember_for = remember_for
        self._users = UserRegistry(database, keep_refusals)
        self._devices = DeviceRegistry(database, keep_refusals)
        self._messages = MessageEraser(database)
        self._consents = ConsentStore(database)
        self._preferences = PreferenceStore(database)
        self._recipient_counts = RecipientCountStore(database)
        self._inboxes = InboxStore(database)
        self._dead_letters = DeadLetterStore(database)
        self._suppressions = SuppressionStore(database)

    async def erase(self, app: str, user: str, *, in_every_app: bool) -> None:
        """Erase what is stored about a user and their addresses, then their devices and profile.

        `in_every_app` also erases other apps' messages to those addresses. After a failure, repeat
        the call: the addresses are deleted last, so that it still finds them.
        """
        profile = (await self._users.profiles([(app, user)])).get((app, user), UserProfile())
        recipients: list[Recipient] = [("user", user)]
        if profile.phone:
            recipients.append(("phone", profile.phone))
        if profile.email:
            recipients.append(("email", profile.email))
            await self._suppressions.erase(None if in_every_app else app, profile.email)
        await self._erase_recipients(app, user, recipients, in_every_app)
        await self._inboxes.erase(app, user)
        while tokens := await self._devices.tokens(app, user):
            await self._erase_recipients(app, user, tokens, in_every_app)
            await self._devices.remove_many(app, user, tokens)
        await self._users.delete(app, user)
        # Only now, or a queued message that the user has turned off could still reach them.
        await self._preferences.erase(app, user)
        await self._recipient_counts.erase(app, user)

    async def _erase_recipients(
        self, app: str, user: str, recipients: Sequence[Recipient], in_every_app: bool
    ) -> None:
        now = self._clock()
        until = now + self._remember_for
        addresses = [address for kind, address in recipients if kind != "user"]

        await self._messages.erase(app, recipients, now, until, in_every_app=in_every_app)
        await self._consents.erase(app, user, addresses)
        await self._dead_letters.erase(app, user, addresses)
        await self._dead_letters.erase_refused(scopes_of(app, recipients, in_every_app))
