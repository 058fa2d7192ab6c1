"""An APNs provider's settings, and its signing key."""

import re
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric import ec, rsa

from pabal.providers import credentials
from pabal.providers.http import check_origin
from pabal.providers.vendor import BadCredentials, PushSettings

_ORIGINS = {
    "production": "https://api.push.apple.com",
    "sandbox": "https://api.sandbox.push.apple.com",
}
_EXPECTED_KEY = "the AuthKey .p8 file from Keys in the Apple Developer account"


class ApnsSettings(PushSettings, frozen=True, kw_only=True):
    """The settings of a provider with `type = "apns"`."""

    key_file: Path
    key_id: str
    team_id: str
    bundle_id: str
    environment: Literal["production", "sandbox"] = "production"
    url: str | None = None
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        for name in ("key_id", "team_id"):
            if not re.fullmatch("[A-Z0-9]{10}", getattr(self, name)):
                raise ValueError(f"{name} must be 10 capital letters and digits")
        if not re.fullmatch("[A-Za-z0-9.-]{1,255}", self.bundle_id):
            raise ValueError("bundle_id must be letters, digits, dots and hyphens: com.example.app")
        if self.environment not in _ORIGINS:
            raise ValueError("environment must be production or sandbox")
        check_origin("url", self.origin)

    @property
    def origin(self) -> str:
        return _ORIGINS[self.environment] if self.url is None else self.url


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Read the P-256 signing key from a .p8 file. Raises `BadCredentials`."""
    pem = credentials.read_text("key_file", path, _EXPECTED_KEY)
    if pem.lstrip().startswith("{"):
        raise BadCredentials(f"key_file: {path} is a JSON file; use {_EXPECTED_KEY}")
    key = credentials.private_key("key_file", pem)
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1):
        return key
    found = "an RSA key" if isinstance(key, rsa.RSAPrivateKey) else "another kind of key"
    raise BadCredentials(f"key_file: {path} is {found}, not a P-256 key; use {_EXPECTED_KEY}")
