"""OAuth 2 access tokens for a service account."""

import asyncio
import logging
from collections.abc import Callable
from math import inf
from pathlib import Path
from time import monotonic, time
from typing import Annotated
from urllib.parse import urlencode

import jwt
import msgspec
from msgspec import Meta, Struct

from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.fcm.settings import GOOGLE_TOKEN_URI, ServiceAccount
from pabal.providers.http import Response, Transport, verdict_by_status

logger = logging.getLogger(__name__)

TIME_LIMIT = 10.0
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 15.0
RENEW_AFTER = 0.75
USE_UNTIL = 0.98
"""The shares of a token's lifetime after which it is renewed, and no longer used."""

_SCOPE = "https://www.googleapis.com/auth/firebase.messaging"
_GRANT_TYPE = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_TIMED_OUT = Outcome(Verdict.RETRY, "sign_in_timeout")
_ERRORS = {
    "internal_failure": Verdict.RETRY,
    "server_error": Verdict.RETRY,
    "temporarily_unavailable": Verdict.RETRY,
    "access_denied": Verdict.ACCOUNT,
    "disabled_client": Verdict.ACCOUNT,
    "invalid_client": Verdict.ACCOUNT,
    "invalid_grant": Verdict.ACCOUNT,
    "invalid_scope": Verdict.ACCOUNT,
    "unauthorized_client": Verdict.ACCOUNT,
}


class _Grant(Struct):
    access_token: Annotated[str, Meta(pattern=r"\A[!-~]*\Z")] = ""
    expires_in: Annotated[float, Meta(gt=0, le=1e9)] = 3600
    error: str = ""


class SignIn:
    """Fetches one token at a time, ahead of need, and hands each to `on_token`.

    Times are on the monotonic clock. A sender calls `ensure` once `renew_at` has come.
    """

    def __init__(
        self, account: ServiceAccount, ca_file: Path | None, on_token: Callable[[str], None]
    ) -> None:
        self.renew_at = -inf
        self._account = account
        self._on_token = on_token
        self._transport = Transport(account.token_origin, ca_file)
        self._usable_until = -inf
        self._renewal: asyncio.Task[None] | None = None
        self._failure = _TIMED_OUT
        self._paused_until = -inf
        self._pause = FIRST_PAUSE

    async def ensure(self, deadline: float) -> Outcome | None:
        """Start renewing the token, and return None if one is usable, or else the failure.

        It waits, until `deadline` at most, only when there is no usable token.
        """
        now = monotonic()
        if self._renewal is None and now >= self._paused_until:
            self._renewal = asyncio.create_task(self._renew())
        if now < self._usable_until:
            return None
        if self._renewal:
            done, _ = await asyncio.wait([self._renewal], timeout=deadline - now)
            if not done:
                return _TIMED_OUT
        return None if monotonic() < self._usable_until else self._failure

    def discard(self) -> None:
        """Stop using the current token, so that the next send fetches another."""
        self.renew_at = self._usable_until = -inf

    async def close(self) -> None:
        self._transport.close()
        if self._renewal:
            await self._renewal

    async def _renew(self) -> None:
        began = monotonic()
        try:
            path = self._account.token_path
            answer = await self._transport.post(path, self._form(), began + TIME_LIMIT)
        finally:
            self._renewal = None
        grant = _read(answer)
        if isinstance(grant, Outcome):
            self._back_off(grant)
            return
        self._on_token(grant.access_token)
        self.renew_at = began + grant.expires_in * RENEW_AFTER
        self._usable_until = began + grant.expires_in * USE_UNTIL
        self._paused_until, self._pause = -inf, FIRST_PAUSE

    def _back_off(self, failure: Outcome) -> None:
        logger.warning("could not get an FCM access token", extra={"code": failure.code})
        pause = max(self._pause, min(failure.retry_after or 0, 60))
        self._failure = msgspec.structs.replace(
            failure, code=f"sign_in_{failure.code}", retry_after=pause
        )
        self._paused_until = monotonic() + pause
        self._pause = min(2 * self._pause, LONGEST_PAUSE)

    def _form(self) -> bytes:
        account, now = self._account, int(time())
        claims = {
            "iss": account.email,
            "scope": _SCOPE,
            "aud": GOOGLE_TOKEN_URI,
            "iat": now,
            "exp": now + 3600,
        }
        header = {"kid": account.key_id} if account.key_id else None
        assertion = jwt.encode(claims, account.key, "RS256", header)
        return urlencode({"grant_type": _GRANT_TYPE, "assertion": assertion}).encode()


def _read(answer: Response | Outcome) -> _Grant | Outcome:
    """Return the token in an answer, or the failure: never UNKNOWN, as no push was sent."""
    if isinstance(answer, Outcome):
        return Outcome(Verdict.RETRY, answer.code, recipient_only=answer.recipient_only)
    try:
        grant = msgspec.json.decode(answer.body, type=_Grant, strict=False)
    except (ValueError, RecursionError):
        grant = _Grant()
    if answer.status == 200 and grant.access_token:
        return grant
    if grant.error in _ERRORS:
        return Outcome(_ERRORS[grant.error], grant.error)
    refused = verdict_by_status(answer.status) in (Verdict.ACCOUNT, Verdict.PERMANENT)
    verdict = Verdict.ACCOUNT if refused else Verdict.RETRY
    return Outcome(verdict, f"http_{answer.status}", retry_after=answer.retry_after(time()))
