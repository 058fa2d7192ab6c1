"""The settings that every Korean vendor takes."""

import re
from pathlib import Path
from typing import Annotated
from unicodedata import normalize

from msgspec import Meta

from pabal.infra.unicode import visible
from pabal.providers.http import check_origin
from pabal.providers.vendor import VendorSettings

_PUNCTUATION = re.compile(r"[\s().\u2010-\u2015-]")
_SENDER = re.compile(r"(?:\+820?|0)?(1[568][0-9]{6})|(?:\+820?|0)([1-9][0-9]{7,10})")
_is_key = re.compile(r"[!-+\--~]+").fullmatch


class KoreanSettings(VendorSettings, frozen=True, kw_only=True):
    """The settings that Solapi and NHN Cloud providers share."""

    alimtalk_limit: Annotated[int, Meta(gt=0, le=10_000)] = 1000
    """The most characters in an AlimTalk, with its variables filled in."""
    webhook_secret: str | None = None
    """Without it every webhook is refused, and receipts are polled."""
    url: str | None = None
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        if self.url is not None:
            check_origin("url", self.url)
        secret = self.webhook_secret
        if secret is not None and not (secret and secret.isascii() and secret.isprintable()):
            raise ValueError("webhook_secret must be printable ASCII, and not empty")

    def check_keys(self, *names: str) -> None:
        """Raise `ValueError` unless each named setting is safe to put in an HTTP header."""
        for name in names:
            value = getattr(self, name)
            if value is not None and not _is_key(value):
                raise ValueError(f"{name} must be ASCII with no spaces or commas, and not empty")


def sender_digits(typed: str) -> str:
    """Return a sender's number as vendors register it: national, and digits only."""
    number = _SENDER.fullmatch(_PUNCTUATION.sub("", normalize("NFKC", visible(typed))))
    if number is None:
        raise ValueError("sender must be a Korean number, such as 02-1588-1234 or 1588-1234")
    return number[1] or f"0{number[2]}"
