"""/v1/users/{user}: how to reach a person by text or email."""

import time
from collections.abc import Sequence
from functools import cache
from zoneinfo import available_timezones

from pabal.channels.recipients import RecipientParser
from pabal.consent.store import ConsentStore
from pabal.dead_letters.store import DeadLetterStore
from pabal.domain.messages import DEFAULT_APP, Carrier, InvalidField
from pabal.erasure.store import Recipient
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.history.store import HistoryStore
from pabal.infra.request_fields import Label, RequestBody, parameter
from pabal.settings.table import DAY
from pabal.users.device_store import DeviceStore
from pabal.users.store import UserProfile, UserStore

APP_QUERY = {"app": "The app; `default` if left out."}
_time_zones = cache(available_timezones)


class ProfileRequest(RequestBody, frozen=True):
    """Replaces the whole profile."""

    phone: str | None = None
    email: str | None = None
    time_zone: str | None = None
    carrier: Carrier | None = None
    app: Label | None = None


class UserRoutes(RouteGroup):
    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._users = UserStore(self.database)
        self._devices = DeviceStore(self.database)
        self._history = HistoryStore(self.database)
        self._consents = ConsentStore(self.database)
        self._dead_letters = DeadLetterStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        path = "/v1/users/{user:path}"
        return [
            Endpoint(
                "PUT",
                path,
                self.put_user,
                "users",
                200,
                ProfileRequest,
                UserProfile,
                query=APP_QUERY,
            ),
            Endpoint(
                "GET", path, self.get_user, "users", 200, returns=UserProfile, query=APP_QUERY
            ),
            Endpoint(
                "DELETE", path, self.delete_user, "users", 204, query=APP_QUERY, is_audited=True
            ),
        ]

    async def put_user(self, call: Call) -> UserProfile:
        """Set a user's phone number, email address and time zone."""
        given: ProfileRequest = call.body
        app, user = app_and_user(call, self.recipients, given.app)
        if given.time_zone is not None and given.time_zone not in _time_zones():
            raise InvalidField("time_zone", "is not a name such as Asia/Seoul")
        profile = UserProfile(
            phone=None if given.phone is None else self.recipients.address("phone", given.phone),
            email=None if given.email is None else self.recipients.address("email", given.email),
            time_zone=given.time_zone,
            carrier=given.carrier,
        )
        await self._users.put(app, user, profile)
        return profile

    async def get_user(self, call: Call) -> UserProfile:
        """A user's profile."""
        user = app_and_user(call, self.recipients)
        if profile := (await self._users.profiles([user])).get(user):
            return profile
        raise Problem(404, "not_found", "This user has no profile.", "user")

    async def delete_user(self, call: Call) -> None:
        """Erase a person: profile, devices, consent, dead letters and history.

        History loses the app's messages to the user, and to their phone number, email address and
        device tokens. With an admin key, it loses other apps' messages to those addresses too.
        """
        app, user = app_and_user(call, self.recipients)
        profile = (await self._users.profiles([(app, user)])).get((app, user), UserProfile())
        known: list[Recipient] = [("phone", profile.phone or ""), ("email", profile.email or "")]
        await self._erase(call, app, user, [("user", user), *(each for each in known if each[1])])
        # Addresses are deleted last, so that a repeat after a failure still finds them.
        while tokens := await self._devices.tokens(app, user):
            await self._erase(call, app, user, tokens)
            await self._devices.remove_many(app, user, tokens)
        await self._users.delete(app, user)

    async def _erase(
        self, call: Call, app: str, user: str, recipients: Sequence[Recipient]
    ) -> None:
        now = time.time()
        # Kafka deletes a segment only once the newest record in it is past the retention.
        until = now + 2 * self.settings.topics.retention + self.settings.history.days * DAY
        # Anyone who may write a profile can put a stranger's number in it.
        await self._history.erase(app, recipients, now, until, in_every_app=call.key.is_admin)
        addresses = [address for kind, address in recipients if kind != "user"]
        await self._consents.erase(app, user, addresses)
        await self._dead_letters.erase(app, user, addresses)


def user_of(call: Call) -> str:
    return str(parameter(call.request.path_params["user"], "user"))


def app_and_user(
    call: Call, recipients: RecipientParser, app: str | None = None
) -> tuple[str, str]:
    app = app or call.request.query_params.get("app", DEFAULT_APP)
    recipients.check_app(app)
    return app, user_of(call)
