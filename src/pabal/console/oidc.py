"""Signs people in through OpenID Connect: the authorization code flow with PKCE, state and nonce.

Between its two steps the flow is kept in a signed cookie, so any process can serve either step.
"""

import hashlib
import hmac
import logging
import ssl
import time
from typing import Any

import httpx2
import jwt
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from pabal.console.cookies import set_session_cookie
from pabal.console.people import People, Person
from pabal.console.sessions import Sessions
from pabal.infra.sql.backend import StoreUnavailable
from pabal.providers.http.origin import is_loopback
from pabal.settings.console import CALLBACK_PATH, OidcSettings

logger = logging.getLogger(__name__)

_FLOW_COOKIE = "pabal_sign_in"
_FLOW_LIFETIME = 600
_PROVIDER_TIMEOUT = 10
_MAX_PAGE_LENGTH = 1000
# A provider's malformed answer surfaces as any of the last four.
_PROVIDER_ERRORS = AuthlibBaseError, httpx2.HTTPError, ValueError, KeyError, TypeError, RuntimeError


class _SignInRefused(Exception):
    """A sign-in cannot go on. The sign-in page explains `code`, and the log gets the cause."""

    def __init__(self, code: str, cause: str) -> None:
        super().__init__(cause)
        self.code = code


class OidcSignIn:
    """The two routes of a sign-in: to the identity provider, and back from it."""

    def __init__(
        self, settings: OidcSettings, public_url: str | None, people: People, sessions: Sessions
    ) -> None:
        self._people, self._sessions = people, sessions
        default_url = f"{(public_url or '').rstrip('/')}/console{CALLBACK_PATH}"
        self._redirect_url = settings.redirect_url or default_url
        self._is_https = self._redirect_url.startswith("https:")
        self.use(settings)

    def use(self, settings: OidcSettings) -> None:
        """Change to this client secret and certificate authority."""
        tls = ssl.create_default_context(cafile=settings.ca_file)
        self._settings = settings
        self._flow_key = hmac.digest(settings.client_secret.encode(), b"sign-in", hashlib.sha256)
        self._provider = OAuth().register(
            "provider",
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            issuer=settings.issuer,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(settings.scopes),
                "code_challenge_method": "S256",
                "timeout": _PROVIDER_TIMEOUT,
                "verify": tls,
                "trust_env": not is_loopback(settings.issuer),
            },
        )

    async def start(self, request: Request) -> Response:
        """Send the browser to the identity provider. `page` is the fragment to come back to."""
        try:
            flow = await self._provider.create_authorization_url(self._redirect_url)
        except _PROVIDER_ERRORS as error:
            return _back_to_sign_in(_SignInRefused("provider_failed", repr(error)))
        page = request.query_params.get("page", "")
        is_page = page.startswith("#/") and page.isascii() and len(page) <= _MAX_PAGE_LENGTH
        answer = RedirectResponse(flow.pop("url"), 303)
        flow |= {"page": page if is_page else "", "exp": int(time.time()) + _FLOW_LIFETIME}
        self._set_flow_cookie(answer, jwt.encode(flow, self._flow_key, "HS256"), _FLOW_LIFETIME)
        return answer

    async def finish(self, request: Request) -> Response:
        """Open a session for the person whom the provider sent back, or tell them why not."""
        try:
            flow = self._flow_of(request)
            person = await self._identify(request, flow)
            session = await self._sessions.open(person, self._settings.session_lifetime)
        except _SignInRefused as refusal:
            answer = _back_to_sign_in(refusal)
        except StoreUnavailable as error:
            answer = _back_to_sign_in(_SignInRefused("store_unavailable", str(error)))
        else:
            logger.info("signed in", extra={"person": person.name, "roles": person.roles})
            answer = RedirectResponse(f"./{flow['page']}", 303)
            set_session_cookie(answer, session.cookie, None, self._is_https)
        self._set_flow_cookie(answer, "", max_age=0)
        return answer

    def _flow_of(self, request: Request) -> dict[str, Any]:
        """Return the flow that this browser began, if the provider's answer belongs to it."""
        try:
            flow = jwt.decode(request.cookies.get(_FLOW_COOKIE, ""), self._flow_key, ["HS256"])
        except jwt.InvalidTokenError:
            raise _SignInRefused("sign_in_expired", "no sign-in is under way") from None
        state = request.query_params.get("state", "")
        if not hmac.compare_digest(state.encode(), flow["state"].encode()):
            raise _SignInRefused("sign_in_expired", "the state is that of another sign-in")
        return flow

    async def _identify(self, request: Request, flow: dict[str, Any]) -> Person:
        """Return the person who signed in, provided that they have a role."""
        if error_code := request.query_params.get("error"):
            code = "provider_refused" if error_code == "access_denied" else "provider_failed"
            raise _SignInRefused(code, f"the provider answered {error_code[:100]!r}")
        try:
            claims = await self._claims(request.query_params.get("code", ""), flow)
        except _PROVIDER_ERRORS as error:
            raise _SignInRefused("provider_failed", repr(error)) from None
        person = self._people.from_claims(claims)
        if not person.roles:
            claim = self._settings.groups_claim
            raise _SignInRefused("no_role", f"{person.name} has {claim} {claims.get(claim)!r}")
        return person

    async def _claims(self, code: str, flow: dict[str, Any]) -> dict[str, Any]:
        """Exchange the code, and return the verified claims of the ID token.

        Some providers give the groups or the email address only at their UserInfo endpoint.
        """
        token = await self._provider.fetch_access_token(
            self._redirect_url, code=code, code_verifier=flow["code_verifier"]
        )
        claims = await self._provider.parse_id_token(token, flow["nonce"])
        if claims is None:
            raise ValueError("the provider gave no ID token")
        is_complete = self._settings.groups_claim in claims and "email" in claims
        if is_complete or "userinfo_endpoint" not in self._provider.server_metadata:
            return dict(claims)
        token["userinfo"] = claims  # Authlib checks that both name the same subject.
        return {**await self._provider.userinfo(token=token), **claims}

    def _set_flow_cookie(self, answer: Response, value: str, max_age: int) -> None:
        # Lax, because the browser comes back from the provider's site.
        answer.set_cookie(
            _FLOW_COOKIE, value, max_age, path=None, secure=self._is_https, httponly=True
        )


def _back_to_sign_in(refusal: _SignInRefused) -> Response:
    logger.warning("refused a sign-in", extra={"code": refusal.code, "cause": str(refusal)[:1000]})
    return RedirectResponse(f"./?refused={refusal.code}", 303)
