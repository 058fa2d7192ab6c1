"""A user token, as a stranger may write it: a list of its header, its claims and its signature."""

import base64
import hmac

from msgspec import DecodeError, Raw, json

from pabal.user_tokens.rules import UserClaims, sign, verify

CODEC = json
_SECRET = bytes(range(32))
_CLAIMS = UserClaims("사용자/17", "shop", "key-1", 4_000_000_000, 12.5)
_TOKEN = sign(_CLAIMS, _SECRET)


def seeds():
    *parts, signature = _TOKEN.split(".")
    header, claims = (Raw(base64.urlsafe_b64decode(f"{part}==")) for part in parts)
    unusual = {"alg": "HS256", "kid": "k", "crit": ["b64"], "b64": True}
    timed = json.decode(claims) | {"nbf": 1, "iat": 1, "jti": "j"}
    return [
        _TOKEN.encode(),
        *(json.encode([*each, signature]) for each in [(header, claims), (unusual, timed)]),
    ]


def check(data):
    assert verify(data.decode("latin-1"), _SECRET) in (None, _CLAIMS)
    try:
        header, claims, signature = json.decode(data, type=tuple[Raw, Raw, str])
    except (DecodeError, UnicodeDecodeError, RecursionError):
        return False
    unsigned = f"{_segment(header)}.{_segment(claims)}"
    assert verify(f"{unsigned}.{signature}", _SECRET) in (None, _CLAIMS)
    # With the right signature, which reaches the checks of the claims.
    right = _segment(hmac.digest(_SECRET, unsigned.encode(), "sha256"))
    return verify(f"{unsigned}.{right}", _SECRET) is not None


def _segment(raw):
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()
