"""Signs keys in and everyone out of the console, and checks the session of each request."""

import hmac
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from pabal.console.access import acting_key, allowed_routes
from pabal.console.cookies import SESSION_COOKIE, set_session_cookie
from pabal.console.people import ROLES, Person
from pabal.console.sessions import ConsoleSession, Sessions
from pabal.domain.messages import BUILT_IN_CHANNELS
from pabal.framework.http.bodies import read_body
from pabal.framework.http.endpoints import Endpoint, json_response
from pabal.framework.http.problems import Problem, error_response
from pabal.infra import metrics
from pabal.infra.sql.backend import StoreUnavailable
from pabal.keys.auth import Keyring
from pabal.keys.store import ApiKey
from pabal.settings import Settings
from pabal.settings.table import DAY

MAX_SIGN_IN_BYTES = 4096

_SESSION_LIFETIME, _REMEMBERED_LIFETIME = DAY // 2, 30 * DAY
_SIGN_OUT_NOT_RECORDED = (
    "This browser is signed out, but the database cannot record that yet. "
    "If a key's cookie may have been copied, revoke the key."
)


class SignInRequest(msgspec.Struct, frozen=True):
    key: str
    remember: bool = False


class ConsoleAuth:
    """Authenticates console requests by session cookie, and protects them against CSRF."""

    def __init__(
        self,
        settings: Settings,
        keyring: Keyring,
        sessions: Sessions,
        endpoints: Sequence[Endpoint],
    ) -> None:
        self._settings = settings
        self._keyring = keyring
        self._sessions = sessions
        self._endpoints = endpoints

    async def serve(self, endpoint: Endpoint, request: Request) -> Response:
        """Serve an API endpoint with the session's rights.

        Raises a 401 `Problem` without a session, and a 403 if it may not call the endpoint.
        """
        session = _require_session(request, await self._sessions.find(_cookie_of(request)))
        metrics.CONSOLE_REQUESTS.inc()
        return await endpoint.serve(request, acting_key(session.who, endpoint))

    async def describe(self, request: Request) -> Response:
        """Answer with the current session, or with null if the browser is not signed in."""
        session = await self._sessions.find(_cookie_of(request))
        return json_response(session and self._view(session))

    async def describe_options(self, _: Request) -> Response:
        """Answer with whether people can sign in through OpenID Connect."""
        return json_response({"oidc": self._settings.console.oidc is not None})

    async def sign_in(self, request: Request) -> Response:
        """Exchange an API key for a session cookie."""
        _refuse_other_origins(request)
        # No page of another origin can send this type, so none can sign a browser in as itself.
        if request.headers.get("content-type") != "application/json":
            raise _csrf_error()
        try:
            given = msgspec.json.decode(
                await read_body(request, MAX_SIGN_IN_BYTES), type=SignInRequest
            )
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise Problem(422, "invalid_field", "Give an API key.", "key") from None
        key = await self._keyring.by_secret(given.key)
        if key is None:
            raise Problem(401, "unauthorized", "This API key is unknown or revoked.", "key")
        lifetime = _REMEMBERED_LIFETIME if given.remember else _SESSION_LIFETIME
        session = await self._sessions.open(key, lifetime)
        answer = json_response(self._view(session))
        _set_cookie(request, answer, session.cookie, lifetime if given.remember else None)
        return answer

    async def sign_out(self, request: Request) -> Response:
        """End the session and clear its cookie. Answer 503 if the database cannot record it yet."""
        # The session need not be open: an outage may hide that, and a sign-out may be repeated.
        session = _require_session(request, await self._sessions.verify(_cookie_of(request)))
        try:
            await self._sessions.close(session)
            answer = Response(status_code=204)
        except StoreUnavailable:
            answer = await error_response(
                request, Problem.try_again("store_unavailable", _SIGN_OUT_NOT_RECORDED)
            )
        _set_cookie(request, answer, "", max_age=0)
        return answer

    def _view(self, session: ConsoleSession) -> dict[str, Any]:
        who = session.who
        # A marketer who also has another role still starts campaigns only in their own apps.
        is_limited = who.apps and not (isinstance(who, Person) and "admin" in who.roles)
        return {
            "name": who.name,
            "roles": who.roles if isinstance(who, Person) else [],
            "routes": allowed_routes(who, self._endpoints),
            "apps": sorted(who.apps or () if is_limited else self._settings.apps),
            "readable_apps": sorted(_limit_on_reading(who) or self._settings.apps),
            "alimtalk_providers": list(self._settings.channels.get("alimtalk", ())),
            "reads_all_content": _reads_all_content(who),
            "csrf_token": session.csrf_token,
            "channels": [*self._settings.channels_in_use, *BUILT_IN_CHANNELS],
        }


def _limit_on_reading(who: ApiKey | Person) -> Collection[str] | None:
    """Return the only apps whose data a session may read, or None if it may read every app's."""
    return None if isinstance(who, Person) and who.roles != ("marketer",) else who.apps


def _reads_all_content(who: ApiKey | Person) -> bool:
    key = who.key_for(ROLES) if isinstance(who, Person) else who
    return key is not None and key.is_admin


def _cookie_of(request: Request) -> str:
    _refuse_other_origins(request)
    return request.cookies.get(SESSION_COOKIE, "")


def _require_session(request: Request, session: ConsoleSession | None) -> ConsoleSession:
    """Return the session. Raise a `Problem` if there is none, or a change lacks its CSRF token."""
    if session is None:
        raise Problem(401, "signed_out", "Sign in first.")
    if request.method not in ("GET", "HEAD"):
        token = request.headers.get("x-csrf-token", "")
        if not hmac.compare_digest(token.encode(), session.csrf_token.encode()):
            raise _csrf_error()
    return session


def _refuse_other_origins(request: Request) -> None:
    """Raise a 403 `Problem` if the browser says that another origin made the request.

    A SameSite cookie alone would trust a sibling subdomain, or another port of this host.
    """
    if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise _csrf_error()


def _csrf_error() -> Problem:
    return Problem(403, "csrf", "The request is not from this session's console. Reload the page.")


def _set_cookie(request: Request, answer: Response, value: str, max_age: int | None) -> None:
    # Behind a proxy that ends TLS, it is the browser's Origin that tells the scheme.
    is_https = request.headers.get("origin", str(request.base_url)).startswith("https:")
    set_session_cookie(answer, value, max_age, is_https)
