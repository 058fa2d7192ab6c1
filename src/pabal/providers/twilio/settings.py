"""A Twilio provider's settings."""

import re
from base64 import b64encode
from pathlib import Path

from pabal.domain.messages import Channel
from pabal.providers.http import check_origin
from pabal.providers.vendor import VendorSettings

_SECRET = ("[!-~]+", "the secret alone, with no space or line break")
_SHAPES = {
    "account_sid": ("AC[0-9a-fA-F]{32}", "AC and 32 hex digits"),
    "auth_token": _SECRET,
    "api_key": ("SK[0-9a-fA-F]{32}", "SK and 32 hex digits"),
    "api_secret": _SECRET,
    "messaging_service_sid": ("MG[0-9a-fA-F]{32}", "MG and 32 hex digits"),
    "sender": (
        r"\+[1-9][0-9]{6,14}|[0-9]{3,8}|(?=.*[A-Za-z])[A-Za-z0-9 &+_.-]{1,11}",
        "a number such as +14155550100, a short code, or a name of up to 11 ASCII characters",
    ),
}


class TwilioSettings(VendorSettings, frozen=True, kw_only=True):
    """A Twilio account's credentials, and the sender or messaging service to use."""

    account_sid: str
    auth_token: str
    """Needed beside an API key too, since Twilio signs its webhooks with it."""
    api_key: str | None = None
    api_secret: str | None = None
    sender: str | None = None
    messaging_service_sid: str | None = None
    url: str | None = None
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        for name, (pattern, expected) in _SHAPES.items():
            value = getattr(self, name)
            if value is not None and not re.fullmatch(pattern, value):
                raise ValueError(f"{name} must be {expected}")
        if (self.api_key is None) != (self.api_secret is None):
            raise ValueError("api_key and api_secret go together")
        if self.sender is None and self.messaging_service_sid is None:
            raise ValueError("sender or messaging_service_sid is required")
        check_origin("url", self.origin)

    def channels(self) -> tuple[Channel, ...]:
        return ("sms",)

    @property
    def origin(self) -> str:
        return "https://api.twilio.com" if self.url is None else self.url

    @property
    def messages_path(self) -> str:
        """The path of the account's Messages resource, without `.json`."""
        return f"/2010-04-01/Accounts/{self.account_sid}/Messages"

    def authorization_header(self) -> bytes:
        user, password = self.api_key or self.account_sid, self.api_secret or self.auth_token
        return b"authorization: Basic " + b64encode(f"{user}:{password}".encode())
