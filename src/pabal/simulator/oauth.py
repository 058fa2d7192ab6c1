"""Simulates Google's OAuth token endpoint, for one service account."""

import hmac
import math
from typing import Any
from urllib.parse import parse_qs

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from msgspec import json

from pabal.simulator.credentials import CLIENT_EMAIL
from pabal.simulator.messages import JSON_TYPE, HttpRequest, HttpResponse
from pabal.simulator.signatures import verified_claims

GOOGLE_TOKEN_URI = "https://oauth2.googleapis.com/token"
GRANT_TYPE = "urn:ietf:params:oauth:grant-type:jwt-bearer"
MESSAGING_SCOPES = {
    "https://www.googleapis.com/auth/firebase.messaging",
    "https://www.googleapis.com/auth/cloud-platform",
}
ACCESS_TOKEN_LIFE = 3599
CLOCK_SKEW = 300
LONGEST_ASSERTION = 3600 + CLOCK_SKEW


def oauth_error(status: int, error: str, description: str) -> HttpResponse:
    body = json.encode({"error": error, "error_description": description})
    return HttpResponse(status, (JSON_TYPE,), body, error)


class TokenIssuer:
    """Issues OAuth access tokens, and checks those that requests present.

    A token carries its own times under a MAC, so it stays valid across a restart.
    """

    def __init__(self, key: rsa.RSAPrivateKey) -> None:
        self.audiences = [GOOGLE_TOKEN_URI]
        self._public_key = key.public_key()
        self._secret = str(key.private_numbers().d).encode()
        self._expired_until = 0.0
        self._last_seen = ("", 0.0)

    def exchange(self, request: HttpRequest, now: float, life: int) -> HttpResponse:
        form_type = "application/x-www-form-urlencoded"
        if request.method != "POST" or form_type not in request.headers.get("content-type", ""):
            return oauth_error(400, "invalid_request", "Bad Request")
        form = parse_qs(request.body.decode(errors="replace"))
        grant_type = form.get("grant_type", [""])[0]
        if grant_type != GRANT_TYPE:
            return oauth_error(400, "unsupported_grant_type", f"Invalid grant_type: {grant_type}")
        if "assertion" not in form:
            return oauth_error(400, "invalid_request", "Missing required parameter: assertion")
        try:
            claims = verified_claims(form["assertion"][0], self._public_key, "RS256")
        except jwt.PyJWTError:
            return oauth_error(400, "invalid_grant", "Invalid JWT Signature.")
        return self._refusal(claims, now) or self._grant(now, life)

    def accepts(self, access_token: str, now: float) -> bool:
        if access_token != self._last_seen[0]:
            self._last_seen = (access_token, self._expiry(access_token))
        return now < self._last_seen[1]

    def expire_all(self, now: float) -> None:
        self._expired_until = now
        self._last_seen = ("", 0.0)

    def _refusal(self, claims: dict[str, Any], now: float) -> HttpResponse | None:
        if claims.get("iss") != CLIENT_EMAIL:
            return oauth_error(400, "invalid_grant", "Invalid grant: account not found")
        if claims.get("aud") not in self.audiences:
            return oauth_error(400, "invalid_grant", "Invalid JWT: Failed audience check.")
        if not _is_timely(claims.get("iat"), claims.get("exp"), now):
            return oauth_error(
                400,
                "invalid_grant",
                "Invalid JWT: Token must be a short-lived token (60 minutes) and in a reasonable "
                "timeframe. Check your iat and exp values in the JWT claim.",
            )
        if MESSAGING_SCOPES.isdisjoint(str(claims.get("scope")).split()):
            return oauth_error(
                400, "invalid_scope", "Invalid OAuth scope or ID token audience provided."
            )
        return None

    def _grant(self, now: float, life: int) -> HttpResponse:
        times = f"ya29.{math.ceil(now * 1e6)}_{life}"
        grant = {
            "access_token": f"{times}_{self._mac(times)}",
            "expires_in": life,
            "token_type": "Bearer",
        }
        return HttpResponse(200, (JSON_TYPE,), json.encode(grant))

    def _expiry(self, access_token: str) -> float:
        times, _, mac = access_token.rpartition("_")
        if mac != self._mac(times):
            return 0.0
        issued, life = times.removeprefix("ya29.").split("_")
        issued_at = int(issued) / 1e6
        return issued_at + int(life) if issued_at >= self._expired_until else 0.0

    def _mac(self, text: str) -> str:
        return hmac.digest(self._secret, text.encode(), "sha256").hex()


def _is_timely(issued_at: object, expires_at: object, now: float) -> bool:
    return (
        isinstance(issued_at, int)
        and isinstance(expires_at, int)
        and issued_at <= now + CLOCK_SKEW
        and now < expires_at <= issued_at + LONGEST_ASSERTION
    )
