"""POST /v1/messages/{id}/opened, and the same for a user's own token."""

import time

from pabal.domain.events import AcceptedMessage
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.history.lookup import find_message, no_such_message
from pabal.history.opens import OpenStore
from pabal.history.store import HistoryStore
from pabal.settings.table import DAY
from pabal.users.api import APP_QUERY, user_of


class OpenRoutes(RouteGroup):
    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._history, self._opens = HistoryStore(self.database), OpenStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        of_a_user = "/v1/users/{user:path}/messages/{id}/opened"
        return [
            Endpoint("POST", "/v1/messages/{id}/opened", self.report_opened, "send", 204),
            Endpoint("POST", of_a_user, self.report_opened_by_user, "users", 204, query=APP_QUERY),
        ]

    async def report_opened(self, call: Call) -> None:
        """Report that a message of one of the key's apps was opened, whoever sent it.

        A push carries its id as `pabal_id`. Only the first report counts.
        """
        message = await self._message(call)
        if not call.key.may_use(message.app):
            raise no_such_message()
        await self._record(message)

    async def report_opened_by_user(self, call: Call) -> None:
        """Report that this user opened a message that was addressed to their user id."""
        theirs = self.app_of(call), "user", user_of(call)
        message = await self._message(call)
        if (message.app, message.kind, message.to) != theirs:
            raise no_such_message()
        await self._record(message)

    async def _message(self, call: Call) -> AcceptedMessage:
        message, _ = await find_message(
            self._history, self.settings, call.request.path_params["id"]
        )
        return message

    async def _record(self, message: AcceptedMessage) -> None:
        keep_until = message.expires_at + self.settings.history.days * DAY
        await self._opens.add(message, time.time(), keep_until)
