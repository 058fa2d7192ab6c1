"""/v1/users/{user}: how to reach a person by text or email."""

from functools import cache
from zoneinfo import available_timezones

from msgspec import UNSET, UnsetType
from msgspec.structs import asdict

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


class ProfileChanges(RequestBody, frozen=True):
    """A field that is left out stays as it is, and null clears one."""

    phone: str | UnsetType | None = UNSET
    email: str | UnsetType | None = UNSET
    time_zone: str | UnsetType | None = UNSET
    carrier: Carrier | UnsetType | None = UNSET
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
                "PATCH",
                path,
                self.patch_user,
                "users",
                200,
                ProfileChanges,
                UserProfile,
                query=APP_QUERY,
            ),
            Endpoint(
                "GET", path, self.get_user, "users", 200, returns=UserProfile, query=APP_QUERY
            ),
        ]

    async def put_user(self, call: Call) -> UserProfile:
        """Replace a user's whole profile. A field that is left out is cleared."""
        return await self._update(call)

    async def patch_user(self, call: Call) -> UserProfile:
        """Change only the fields given, and return the whole profile. Null clears a field."""
        return await self._update(call)

    async def get_user(self, call: Call) -> UserProfile:
        """A user's profile."""
        user = self.app_of(call), user_of(call)
        if profile := (await self._users.profiles([user])).get(user):
            return profile
        raise Problem(404, "not_found", "This user has no profile.", "user")

    async def _update(self, call: Call) -> UserProfile:
        changes = {name: value for name, value in asdict(call.body).items() if value is not UNSET}
        app, user = self.app_of(call, changes.pop("app")), user_of(call)
        if (zone := changes.get("time_zone")) is not None and zone not in _time_zones():
            raise InvalidField("time_zone", "is not a name such as Asia/Seoul")
        for kind in ("phone", "email"):
            if changes.get(kind) is not None:
                changes[kind] = self.recipients.address(kind, changes[kind])
        return await self._users.update(app, user, changes, call.actor)


def user_of(call: Call) -> str:
    return str(parameter(call.request.path_params["user"], "user"))
