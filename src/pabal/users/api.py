"""/v1/users/{user}: a person's addresses, language and attributes."""

from typing import Any

from msgspec import UNSET, UnsetType

from pabal.channels.recipients import RecipientParser
from pabal.domain.messages import Carrier
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.request_fields import Label, RequestBody, parameter
from pabal.users.lost_addresses import AddressesLost
from pabal.users.registry import UserRegistry
from pabal.users.rules import (
    AttributeChanges,
    Locale,
    UserProfile,
    canonical_locale,
    check_time_zone,
)

APP_QUERY = {"app": "The app; `default` if left out."}


class ProfileRequest(RequestBody, frozen=True):
    """Replaces the whole profile."""

    phone: str | None = None
    email: str | None = None
    time_zone: str | None = None
    carrier: Carrier | None = None
    locale: Locale | None = None
    attributes: AttributeChanges | None = None
    app: Label | None = None


class ProfileChanges(RequestBody, frozen=True):
    """A field that is left out stays as it is, and null clears one. So does each attribute."""

    phone: str | UnsetType | None = UNSET
    email: str | UnsetType | None = UNSET
    time_zone: str | UnsetType | None = UNSET
    carrier: Carrier | UnsetType | None = UNSET
    locale: Locale | UnsetType | None = UNSET
    attributes: AttributeChanges | UnsetType | None = UNSET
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
        app = self.app_of(call, call.body.app)
        profile = UserProfile().changed(checked_changes(call.body, self.recipients))
        return await self._users.put(app, user_of(call), profile, call.actor)

    async def patch_user(self, call: Call) -> UserProfile:
        """Change only the fields given, and return the whole profile. Null clears a field."""
        app, changes = self.app_of(call, call.body.app), checked_changes(call.body, self.recipients)
        return await self._users.update(app, user_of(call), changes, call.actor)

    async def get_user(self, call: Call) -> UserProfile:
        """A user's profile."""
        user = self.app_of(call), user_of(call)
        if profile := (await self._users.profiles([user])).get(user):
            return profile
        raise Problem(404, "not_found", "This user has no profile.", "user")


def checked_changes(
    body: ProfileRequest | ProfileChanges, recipients: RecipientParser
) -> dict[str, Any]:
    """Return the profile fields that a request sets, normalised, or raise `InvalidField`."""
    changes: dict[str, Any] = {}
    for name in UserProfile.__struct_fields__:
        if (value := getattr(body, name)) is not UNSET:
            changes[name] = value
    if (zone := changes.get("time_zone")) is not None:
        check_time_zone(zone)
    if locale := changes.get("locale"):
        changes["locale"] = canonical_locale(locale)
    for kind in ("phone", "email"):
        if changes.get(kind) is not None:
            changes[kind] = recipients.address(kind, changes[kind])
    return changes


def user_of(call: Call) -> str:
    return str(parameter(call.request.path_params["user"], "user"))
