"""Signs and verifies user tokens, which are JWTs. No I/O."""

import jwt
import msgspec

LONGEST_TOKEN = 8192

_ALGORITHM = "HS256"


class UserClaims(msgspec.Struct, frozen=True, rename={"user": "sub", "expires_at": "exp"}):
    """What a user token says."""

    user: str
    app: str
    key: str
    """The id of the API key that asked for it."""
    expires_at: int
    erased_at: float = 0.0
    """The user's last erasure before it was issued. A later one ends it, whatever clocks say."""


def sign(claims: UserClaims, secret: bytes) -> str:
    return jwt.encode(msgspec.to_builtins(claims), secret, _ALGORITHM)


def verify(token: str, secret: bytes) -> UserClaims | None:
    """Return a token's claims, or None if it has expired or was not signed with this secret."""
    if len(token) > LONGEST_TOKEN or not token.isascii():
        return None
    try:
        return msgspec.convert(jwt.decode(token, secret, [_ALGORITHM]), UserClaims)
    except (jwt.InvalidTokenError, msgspec.ValidationError, RecursionError):
        return None
