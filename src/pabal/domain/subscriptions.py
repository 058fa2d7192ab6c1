"""A browser's Web Push subscription, and the one string that holds it as a device token."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import NamedTuple, Self

# Stricter than a URL parser, so that no two parsers can disagree about the host.
split_endpoint = re.compile(
    r"(https://[a-z0-9-]{1,63}(?:\.[a-z0-9-]{1,63}){0,9}(?::[0-9]{1,5})?)"
    r"(/[\w.~!$&'()*+,;=:%/?-]*)",
    re.ASCII | re.IGNORECASE,
).fullmatch
"""Matches a valid endpoint. The groups are its origin, and its path with any query."""


class Subscription(NamedTuple):
    """Where a browser receives pushes, and the keys to encrypt them with (RFC 8291)."""

    public_key: bytes
    auth_secret: bytes
    endpoint: str

    def __repr__(self) -> str:
        return "Subscription(...)"

    def token(self) -> str:
        """Return the stored form. The endpoint is last, so that a masked token shows no key."""
        return f"{base64url(self.public_key)} {base64url(self.auth_secret)} {self.endpoint}"

    @classmethod
    def from_token(cls, token: str) -> Self:
        """Read the stored form. Raises `ValueError`."""
        public_key, auth_secret, endpoint = token.split(" ")
        if not split_endpoint(endpoint):
            raise ValueError("the endpoint is not an https URL")
        return cls(from_base64url(public_key), from_base64url(auth_secret), endpoint)


def device_identity(token: str) -> str:
    """Return the part of a device token that tells one device from another.

    That is a subscription's endpoint, since its keys may change, and the whole of any other token.
    """
    return token.rpartition(" ")[2] if " https://" in token else token


def base64url(raw: bytes) -> str:
    return urlsafe_b64encode(raw).rstrip(b"=").decode()


def from_base64url(text: str) -> bytes:
    """Decode either Base64 alphabet, padded or not. Raises `ValueError`."""
    return urlsafe_b64decode(text + "==")
