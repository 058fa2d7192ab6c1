"""VAPID (RFC 8292): the key that identifies a sender to push services, and its tokens."""

import re
from math import inf
from pathlib import Path

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pabal.domain.subscriptions import base64url, from_base64url
from pabal.providers import credentials
from pabal.providers.vendor import BadCredentials

TOKEN_LIFE = 12 * 3600
"""Half of the 24 hours that push services allow, in case the clocks differ."""
RENEW_AFTER = 6 * 3600

_EXPECTED_KEY = "a P-256 private key, such as `pabal vapid-keys` writes"
_is_raw_key = re.compile(r"[\w-]{43}=?", re.ASCII).fullmatch


class VapidToken:
    """The `Authorization` header for one origin. It is signed again only when half used up."""

    def __init__(self, key: ec.EllipticCurvePrivateKey, subject: str, origin: str) -> None:
        self._key = key
        self._claims = {"aud": origin, "sub": subject}
        self._signed_at = -inf
        self._header = b""

    def header(self, now: float) -> bytes:
        """Return the header line. `now` is on the wall clock, which can be set back."""
        if not -60 < now - self._signed_at < RENEW_AFTER:
            token = jwt.encode({**self._claims, "exp": int(now) + TOKEN_LIFE}, self._key, "ES256")
            self._header = f"authorization: vapid t={token}, k={public_key(self._key)}".encode()
            self._signed_at = now
        return self._header


def public_key(key: ec.EllipticCurvePrivateKey) -> str:
    """Return the `applicationServerKey` that browsers must subscribe with."""
    point = serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
    return base64url(key.public_key().public_bytes(*point))


def create_key(path: Path) -> None:
    """Write a new private key that only its owner can read. Raises `OSError` if the file exists."""
    pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.touch(mode=0o600, exist_ok=False)
    path.write_bytes(pem)


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Read a private key in PEM, or in the base64url that other Web Push libraries print.

    Raises `BadCredentials`.
    """
    text = credentials.read_text("key_file", path, _EXPECTED_KEY).strip()
    if _is_raw_key(text):
        try:
            return ec.derive_private_key(int.from_bytes(from_base64url(text)), ec.SECP256R1())
        except ValueError:
            raise BadCredentials(f"key_file: {path} is damaged; use {_EXPECTED_KEY}") from None
    key = credentials.private_key("key_file", text)
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1):
        return key
    raise BadCredentials(f"key_file: {path} is another kind of key; use {_EXPECTED_KEY}")
