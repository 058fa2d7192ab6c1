"""/v1/keys: creates, lists, rotates and revokes API keys."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from pabal.framework.http.endpoints import Call, Endpoint, query_of
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.request_fields import RequestBody, typed_as
from pabal.keys.requests import KeyRequest, limits_of
from pabal.keys.rules import DEFAULT_GRACE, Grace, KeyView
from pabal.keys.store import KeyLookupError, KeyStore


class NewKey(KeyView):
    secret: Annotated[str, Meta(description="Shown only now.")]


class KeyList(Struct):
    items: list[KeyView]


class _Rotation(RequestBody, frozen=True):
    grace: Grace = DEFAULT_GRACE


_GRACE = typed_as(
    _Rotation,
    {"grace": "Seconds for which the old key still works: a day if left out, 90 at most."},
)


class KeyRoutes(RouteGroup):
    """The routes that manage API keys. All of them need an admin key."""

    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._keys = KeyStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        every, one = "/v1/keys", "/v1/keys/{id}"
        return [
            Endpoint("POST", every, self.create_key, "admin", 201, KeyRequest, NewKey),
            Endpoint("GET", every, self.list_keys, "admin", 200, returns=KeyList),
            Endpoint(
                "POST", f"{one}/rotate", self.rotate_key, "admin", 201, None, NewKey, query=_GRACE
            ),
            Endpoint("DELETE", one, self.revoke_key, "admin", 204),
        ]

    async def create_key(self, call: Call) -> NewKey:
        """Create an API key. Keys with the same name are one caller, and share its messages."""
        given: KeyRequest = call.body
        if call.via == "console" and "admin" in given.scopes:
            # A borrowed browser must not turn into full access that outlives its session.
            detail = "The console cannot create an admin key. Use `pabal keys create`."
            raise Problem(403, "forbidden", detail, "scopes")
        limits = limits_of(given, self.recipients)
        try:
            key, secret = await self._keys.create(given.name, given.scopes, limits)
        except KeyLookupError as error:
            raise Problem(409, error.code, str(error), "name") from None
        return NewKey(**asdict(key.view()), secret=secret)

    async def list_keys(self, _: Call) -> KeyList:
        """List every key, including revoked and expired ones, oldest first."""
        return KeyList([key.view() for key in await self._keys.list()])

    async def rotate_key(self, call: Call) -> NewKey:
        """Create a key with the same name, scopes and limits, and let the old one expire."""
        grace = query_of(call, _Rotation).grace
        try:
            key, secret = await self._keys.rotate(call.request.path_params["id"], grace)
        except KeyLookupError as error:
            status = 404 if error.code == "not_found" else 409
            raise Problem(status, error.code, str(error), "id") from None
        return NewKey(**asdict(key.view()), secret=secret)

    async def revoke_key(self, call: Call) -> None:
        """Revoke a key, or every key with this name. All processes refuse it within 2 seconds."""
        if not await self._keys.revoke(call.request.path_params["id"]):
            raise Problem(404, "not_found", "There is no such key, or it is revoked already.", "id")
