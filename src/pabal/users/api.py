"""/v1/users/{user}: how to reach a person by text or email."""

from functools import cache
from zoneinfo import available_timezones

from pabal.domain.messages import Carrier, InvalidField
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.request_fields import Label, RequestBody, parameter
from pabal.users.registry import AddressesLost, UserRegistry
from pabal.users.store import UserProfile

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
    def __init__(self, wiring: Wiring, on_addresses_lost: AddressesLost) -> None:
        super().__init__(wiring)
        self._users = UserRegistry(self.database, on_addresses_lost)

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
        ]

    async def put_user(self, call: Call) -> UserProfile:
        """Set a user's phone number, email address and time zone."""
        given: ProfileRequest = call.body
        app, user = self.app_of(call, given.app), user_of(call)
        if given.time_zone is not None and given.time_zone not in _time_zones():
            raise InvalidField("time_zone", "is not a name such as Asia/Seoul")
        profile = UserProfile(
            phone=None if given.phone is None else self.recipients.address("phone", given.phone),
            email=None if given.email is None else self.recipients.address("email", given.email),
            time_zone=given.time_zone,
            carrier=given.carrier,
        )
        await self._users.put(app, user, profile, call.actor)
        return profile

    async def get_user(self, call: Call) -> UserProfile:
        """A user's profile."""
        user = self.app_of(call), user_of(call)
        if profile := (await self._users.profiles([user])).get(user):
            return profile
        raise Problem(404, "not_found", "This user has no profile.", "user")


def user_of(call: Call) -> str:
    return str(parameter(call.request.path_params["user"], "user"))
