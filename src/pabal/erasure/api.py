"""DELETE /v1/users/{user}: erasing a person."""

from pabal.erasure.users import UserEraser
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.users.api import APP_QUERY, user_of


class ErasureRoutes(RouteGroup):
    """The route that erases a user."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._eraser = UserEraser(self.database, self.settings.erasures_kept_for)

    def endpoints(self) -> list[Endpoint]:
        path = "/v1/users/{user:path}"
        return [
            Endpoint(
                "DELETE", path, self.delete_user, "users", 204, query=APP_QUERY, is_audited=True
            )
        ]

    async def delete_user(self, call: Call) -> None:
        """Erase a person: profile, devices, consent, dead letters and history.

        History loses the app's messages to the user, and to their phone number, email address and
        device tokens. With an admin key, it loses other apps' messages to those addresses too.
        """
        app, user = self.app_of(call), user_of(call)
        # Only for an admin: anyone who may write a profile can put a stranger's number in it.
        await self._eraser.erase(app, user, in_every_app=call.key.is_admin)
