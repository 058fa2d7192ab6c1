"""An FCM provider's settings, and its service account."""

import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from msgspec import Meta, Struct

from pabal.infra.field_errors import invalid_field, matching
from pabal.providers import credentials
from pabal.providers.http import check_origin
from pabal.providers.vendor import BadCredentials, PushSettings, Rate

GOOGLE_TOKEN_URI = "https://oauth2.googleapis.com/token"
_SETTING = "credentials_file"
_EXPECTED = "the JSON key from Project settings > Service accounts in the Firebase console"
_ORIGIN_AND_PATH = re.compile("([a-z]+://[^/]*)(/[!-~]*)?")


class FcmSettings(PushSettings, frozen=True, kw_only=True):
    """The settings of a provider with `type = "fcm"`."""

    credentials_file: Path
    rate: Rate | None = 600_000 / 60
    """By default, the quota that Google gives a project."""
    url: str | None = None
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        check_origin("url", self.origin)

    @property
    def origin(self) -> str:
        return "https://fcm.googleapis.com" if self.url is None else self.url


class ServiceAccount(Struct, frozen=True):
    """The parts of a Google service account's key file that signing in needs."""

    project_id: str
    email: str
    key: RSAPrivateKey
    key_id: str | None
    token_origin: str
    token_path: str


class _KeyFile(Struct):
    project_id: Annotated[str, matching(r"\A[A-Za-z0-9][A-Za-z0-9._:-]*\Z", "a project's id")]
    client_email: Annotated[str, Meta(min_length=1)]
    private_key: str
    private_key_id: str | None = None
    token_uri: str = GOOGLE_TOKEN_URI


def read_service_account(path: Path) -> ServiceAccount:
    """Read and validate a service account's JSON key. Raises `BadCredentials`."""
    try:
        file = msgspec.convert(_read_object(path), _KeyFile)
    except msgspec.ValidationError as error:
        fault = invalid_field(error)
        reason = f"is incomplete or damaged: {fault.field}: {fault}"
        raise BadCredentials(f"{_SETTING}: {path} {reason}") from None
    key = credentials.private_key(f"{_SETTING}'s private_key", file.private_key)
    if not isinstance(key, RSAPrivateKey):
        raise BadCredentials(f"{_SETTING}: private_key is not an RSA key; use {_EXPECTED}")
    uri = _ORIGIN_AND_PATH.fullmatch(file.token_uri)
    origin, token_path = uri.groups("/") if uri else ("", "")
    try:
        check_origin("the start of token_uri", origin)
    except ValueError as error:
        raise BadCredentials(f"{_SETTING}: {error}") from None
    return ServiceAccount(
        file.project_id, file.client_email, key, file.private_key_id, origin, token_path
    )


def _read_object(path: Path) -> dict[str, Any]:
    text = credentials.read_text(_SETTING, path, _EXPECTED)
    try:
        document = msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError:
        found = "a PEM file" if text.lstrip().startswith("-----") else "not a JSON object"
    else:
        if document.get("type") == "service_account":
            return document
        for_an_app = "project_info" in document
        found = "an app's google-services.json" if for_an_app else "not a service account's key"
    raise BadCredentials(f"{_SETTING}: {path} is {found}; use {_EXPECTED}")
