"""Issues user tokens, authenticates the requests that carry one, and limits their rate."""

import time
from math import ceil

from pabal.framework.http.problems import Problem
from pabal.infra.rate_limits import Charge
from pabal.infra.state.rates import RateAccounts
from pabal.keys.auth import Keyring
from pabal.keys.store import ApiKey
from pabal.user_tokens.rules import UserClaims, sign, verify
from pabal.user_tokens.store import UserTokenStore

RATE, BURST = 10, 50
"""Requests a second, and at once, for each user in each process, over all of their tokens."""

_ONE_REQUEST = Charge(1 / RATE, (BURST - 1) / RATE)
_FORGET_USAGE_AFTER = 300


class UserRateLimiter:
    """Limits each user's requests. It starts afresh every few minutes, to bound its memory."""

    def __init__(self) -> None:
        self._accounts = RateAccounts()
        self._started_at = 0.0

    def charge(self, app: str, user: str, now: float) -> float:
        """Count a request. Return 0 if it may go ahead, or else the seconds to wait."""
        if now - self._started_at > _FORGET_USAGE_AFTER:
            self._accounts, self._started_at = RateAccounts(), now
        return self._accounts.charge(f"{app} {user}", _ONE_REQUEST, now)


class UserAuthenticator:
    def __init__(self, store: UserTokenStore, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring
        self._rate_limiter = UserRateLimiter()

    async def issue(self, key: ApiKey, app: str, user: str, expires_at: int) -> str:
        claims = UserClaims(user, app, key.id, expires_at, await self._store.erased_at(app, user))
        return sign(claims, await self._store.secret())

    async def authenticate(self, authorization: str) -> UserClaims:
        """Return the claims of the token in an `Authorization` header, or raise a 401 or 429."""
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise _unauthorized("Send a user token as `Authorization: Bearer TOKEN`.")
        if not (claims := verify(token.strip(), await self._store.secret())):
            raise _unauthorized("This is not a user token, or it has expired.")
        if wait := self._rate_limiter.charge(claims.app, claims.user, time.monotonic()):
            detail = f"This user is over the rate of {RATE} requests a second."
            raise Problem(429, "rate_limited", detail, headers={"Retry-After": str(ceil(wait))})
        key = await self._keyring.by_id(claims.key)
        if key is None or not key.may_use(claims.app):
            raise _unauthorized("The API key that asked for this token is revoked or expired.")
        if await self._store.erased_at(claims.app, claims.user) > claims.erased_at:
            raise _unauthorized("This token's user has been erased.")
        return claims


def _unauthorized(detail: str) -> Problem:
    return Problem(401, "unauthorized", detail, headers={"WWW-Authenticate": "Bearer"})
