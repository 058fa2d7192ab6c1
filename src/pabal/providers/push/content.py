"""Rules about content that hold for every push vendor."""

from typing import Any

import msgspec

from pabal.domain.messages import Content, InvalidField
from pabal.domain.outcomes import Outcome, Verdict

MAX_PAYLOAD_BYTES = 4096
MAX_COLLAPSE_KEY_BYTES = 64

BUILD_ERRORS = (ValueError, RecursionError)
"""What building a request raises for a delivery that intake would have refused."""

encode = msgspec.json.Encoder().encode


def unsendable(error: Exception) -> Outcome:
    """Return the permanent failure for a delivery whose request could not be built."""
    code = error.code if isinstance(error, InvalidField) else "invalid_field"
    return Outcome(Verdict.PERMANENT, code)


def collapse_key(field: str, key: Any) -> str:
    """Validate a collapse key, which must fit an APNs header, even when sent through FCM."""
    if not (isinstance(key, str) and key and key.isprintable() and key == key.strip()):
        raise InvalidField(field, "must be printable text with no space at either end")
    if len(key.encode()) > MAX_COLLAPSE_KEY_BYTES:
        raise InvalidField(field, f"must be at most {MAX_COLLAPSE_KEY_BYTES} bytes of UTF-8")
    return key


def alert(content: Content) -> dict[str, str]:
    """Return the title and body to display, leaving out any that is empty."""
    shown = {}
    if content.title:
        shown["title"] = content.title
    if content.body:
        shown["body"] = content.body
    return shown


def empty_push() -> InvalidField:
    return InvalidField("body", "a push needs a title, a body or data")


def too_large(content: Content, size: int, vendor: str) -> InvalidField:
    """Return the error for an oversized payload, naming its largest field.

    `vendor` is "fcm" or "apns", and is also the name of the field with its overrides.
    """
    field = max(("body", "title", "data", vendor), key=lambda f: len(encode(getattr(content, f))))
    reason = f"the {vendor} payload would be {size:,} bytes; the limit is {MAX_PAYLOAD_BYTES:,}"
    return InvalidField(field, reason, "payload_too_large")
