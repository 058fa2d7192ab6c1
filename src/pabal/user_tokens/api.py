"""POST /v1/users/{user}/tokens, and the routes under /v1/me that such a token opens.

A token is not an API key, so every other route refuses it.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import Annotated
from urllib.parse import urlencode

from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message

from pabal.framework.http.bodies import read_body
from pabal.framework.http.endpoints import Call, Endpoint, json_response
from pabal.framework.http.openapi import openapi
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.request_fields import Label, RequestBody
from pabal.infra.times import utc_datetime
from pabal.keys.auth import Keyring
from pabal.keys.rules import Limits
from pabal.keys.store import ApiKey
from pabal.settings.table import DAY
from pabal.user_tokens.auth import UserAuthenticator
from pabal.user_tokens.rules import UserClaims
from pabal.user_tokens.store import UserTokenStore
from pabal.users.api import APP_QUERY, user_of

MAX_USER_BODY_BYTES = 64 * 1024

_OF_A_USER, _OF_THE_TOKEN = "/v1/users/{user:path}", "/v1/me"
# Any origin is safe: a browser never adds a token by itself, as it would a cookie.
_CORS = Middleware(
    CORSMiddleware,
    allow_origins=["*"],
    allow_methods=["GET", "POST", "PUT"],
    allow_headers=["Authorization"],
    expose_headers=["Retry-After"],
    max_age=7200,
)


class UserTokenRequest(RequestBody, frozen=True):
    ttl: Annotated[int, Meta(ge=1, le=DAY, description="Seconds until it expires.")] = 3600
    app: Label | None = None


class UserTokenView(Struct):
    token: Annotated[str, Meta(description="Send it to /v1/me as `Authorization: Bearer TOKEN`.")]
    expires_at: datetime


class UserTokenRoutes(RouteGroup):
    """Issues tokens, and serves each endpoint of the `opened` groups again under /v1/me."""

    def __init__(self, wiring: Wiring, keyring: Keyring, opened: Sequence[RouteGroup]) -> None:
        super().__init__(wiring)
        self._authenticator = UserAuthenticator(UserTokenStore(self.database), keyring)
        self._opened = [
            replace(endpoint, path=endpoint.path.replace(_OF_A_USER, _OF_THE_TOKEN))
            for group in opened
            for endpoint in group.endpoints()
            if endpoint.path.startswith(_OF_A_USER)
        ]

    def endpoints(self) -> list[Endpoint]:
        path, takes, shown = f"{_OF_A_USER}/tokens", UserTokenRequest, UserTokenView
        issue = self.create_user_token
        return [Endpoint("POST", path, issue, "users", 201, takes, shown, query=APP_QUERY)]

    def open_routes(self) -> list[Route]:
        by_path: dict[str, dict[str, Endpoint]] = {}
        for endpoint in self._opened:
            by_path.setdefault(endpoint.path, {})[endpoint.method] = endpoint
        document = cache(lambda: openapi(self._opened, for_users=True))

        async def describe(_: Request) -> Response:
            return json_response(document())

        return [
            *(self._route(path, by_method) for path, by_method in by_path.items()),
            Route(f"{_OF_THE_TOKEN}/openapi.json", describe, middleware=[_CORS]),
        ]

    async def create_user_token(self, call: Call) -> UserTokenView:
        """A token with which a user's app or browser reaches their own inbox and preferences.

        It opens the routes that `/v1/me/openapi.json` describes. It stops working when it expires,
        when this key is revoked, or when the user is erased.
        """
        given: UserTokenRequest = call.body
        app, user = self.app_of(call, given.app), user_of(call)
        expires_at = round(time.time()) + given.ttl
        token = await self._authenticator.issue(call.key, app, user, expires_at)
        return UserTokenView(token, utc_datetime(expires_at))

    def _route(self, path: str, by_method: Mapping[str, Endpoint]) -> Route:
        async def respond(request: Request) -> Response:
            endpoint = by_method.get("GET" if request.method == "HEAD" else request.method)
            if endpoint is None:  # An OPTIONS that is not a CORS preflight.
                raise HTTPException(405, headers={"Allow": ", ".join(by_method)})
            authorization = request.headers.get("authorization", "")
            claims = await self._authenticator.authenticate(authorization)
            response = await endpoint.serve(await _as_user(request, claims), _key_of(claims), "api")
            response.headers["Cache-Control"] = "no-store"  # Every user has these same URLs.
            return response

        return Route(path, respond, methods=[*by_method, "OPTIONS"], middleware=[_CORS])


async def _as_user(request: Request, claims: UserClaims) -> Request:
    """Return the request as if it had named the token's user, and by default the token's app."""
    body = await read_body(request, MAX_USER_BODY_BYTES)

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    query = urlencode({"app": claims.app, **request.query_params}).encode()
    named = {"path_params": {**request.path_params, "user": claims.user}, "query_string": query}
    return Request({**request.scope, **named}, receive)


def _key_of(claims: UserClaims) -> ApiKey:
    """Return a stand-in for the issuing key that has nothing but the users of the token's app."""
    limits = Limits(apps=frozenset([claims.app]))
    return ApiKey(claims.key, "(user token)", frozenset(["users"]), b"", 0, limits=limits)
