"""Signing in and out, and the check that stands before every endpoint of the console."""

import hmac
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from pabal.console.sessions import REFRESH_INTERVAL, Session, Sessions
from pabal.console.store import SessionStore
from pabal.framework.http.bodies import read_body
from pabal.framework.http.endpoints import Endpoint, json_response
from pabal.framework.http.problems import Problem, error_response
from pabal.framework.wiring import Wiring
from pabal.infra import metrics
from pabal.infra.sql.backend import StoreUnavailable
from pabal.keys.auth import Keyring
from pabal.settings.table import DAY

MAX_SIGN_IN_BYTES = 4096

_COOKIE = "pabal_session"
_A_SHIFT, _REMEMBERED = DAY // 2, 30 * DAY
_UNRECORDED = (
    "This browser is signed out, but the database cannot record that yet. "
    "If the cookie may have been copied, revoke the key."
)


class SignIn(msgspec.Struct, frozen=True):
    key: str
    remember: bool = False


class Gate:
    def __init__(self, wiring: Wiring, keyring: Keyring) -> None:
        settings, backends = wiring.settings, wiring.backends
        self._keyring = keyring
        self._sessions = Sessions(keyring, SessionStore(backends.database), backends.state)
        wiring.repeat("sessions", REFRESH_INTERVAL, self._sessions.refresh)
        wiring.repeat("sign-outs", REFRESH_INTERVAL, self._sessions.retry_sign_outs)
        self._channels = [*(["push"] if settings.push_providers else []), *settings.channels]

    async def serve(self, endpoint: Endpoint, request: Request) -> Response:
        session = _required(request, await self._sessions.find(_cookie_of(request)))
        metrics.CONSOLE_REQUESTS.inc()
        return await endpoint.serve(request, session.key)

    async def describe(self, request: Request) -> Response:
        session = await self._sessions.find(_cookie_of(request))
        return json_response(session and self._view(session))

    async def sign_in(self, request: Request) -> Response:
        _refuse_other_origins(request)
        # No page of another origin can send this type, so none can sign a browser in as itself.
        if request.headers.get("content-type") != "application/json":
            raise _forged()
        try:
            given = msgspec.json.decode(await read_body(request, MAX_SIGN_IN_BYTES), type=SignIn)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise Problem(422, "invalid_field", "Give an admin API key.", "key") from None
        key = await self._keyring.by_secret(given.key)
        if key is None:
            raise Problem(401, "unauthorized", "This API key is unknown or revoked.", "key")
        if not key.is_admin:
            raise Problem(403, "forbidden", "This API key lacks the scope `admin`.", "key")
        lifetime = _REMEMBERED if given.remember else _A_SHIFT
        session = await self._sessions.open(key, lifetime)
        answer = json_response(self._view(session))
        _set_cookie(request, answer, session.cookie, lifetime if given.remember else None)
        return answer

    async def sign_out(self, request: Request) -> Response:
        # It need not be open: that may be unknown in an outage, and a sign-out may be repeated.
        session = _required(request, await self._sessions.verify(_cookie_of(request)))
        try:
            await self._sessions.close(session)
            answer = Response(status_code=204)
        except StoreUnavailable:
            answer = await error_response(
                request, Problem.try_again("store_unavailable", _UNRECORDED)
            )
        _set_cookie(request, answer, "", max_age=0)
        return answer

    def _view(self, session: Session) -> dict[str, Any]:
        return {
            "name": session.key.name,
            "csrf_token": session.csrf_token,
            "channels": self._channels,
        }


def _cookie_of(request: Request) -> str:
    _refuse_other_origins(request)
    return request.cookies.get(_COOKIE, "")


def _required(request: Request, session: Session | None) -> Session:
    """Raises a `Problem` without a session, or for a change without the session's CSRF token."""
    if session is None:
        raise Problem(401, "signed_out", "Sign in first.")
    if request.method not in ("GET", "HEAD"):
        token = request.headers.get("x-csrf-token", "")
        if not hmac.compare_digest(token.encode(), session.csrf_token.encode()):
            raise _forged()
    return session


def _refuse_other_origins(request: Request) -> None:
    """SameSite alone would trust a sibling subdomain, or another port of this host."""
    if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise _forged()


def _forged() -> Problem:
    return Problem(403, "csrf", "The request is not from this session's console. Reload the page.")


def _set_cookie(request: Request, answer: Response, value: str, max_age: int | None) -> None:
    # Behind a proxy that ends TLS, it is the browser's Origin that tells the scheme.
    is_https = request.headers.get("origin", str(request.base_url)).startswith("https:")
    # With no path, the browser takes the console's own, under whatever prefix a proxy gives it.
    answer.set_cookie(
        _COOKIE, value, max_age, path=None, secure=is_https, httponly=True, samesite="strict"
    )
