"""What Korean vendors have in common: EUC-KR, AlimTalk's templates and Korean time."""

import re
from collections.abc import Mapping
from datetime import timedelta, timezone

KST = timezone(timedelta(hours=9))
SMS_BYTES = 90
LMS_BYTES = 2000
SUBJECT_BYTES = 40
SENDER = "0215881234"
"""The one registered number."""

_VARIABLE = re.compile(r"#\{([^{}]+)\}")
_COMPOSED = b"\xa4\xd4"
"""Python writes a syllable that EUC-KR lacks as eight bytes, starting with these."""


def in_euc_kr(text: str) -> bytes:
    """Encode text as EUC-KR, with a question mark for each character that it lacks."""
    encoded = text.encode("euc_kr", "replace")
    if _COMPOSED not in encoded:
        return encoded
    characters = (character.encode("euc_kr", "replace") for character in text)
    return b"".join(code if len(code) <= 2 else b"?" for code in characters)


def fits_euc_kr(text: str) -> bool:
    return in_euc_kr(text).count(b"?") == text.count("?")


def on_handset(text: str, limit: int) -> str:
    """Return a text as a phone shows it once it is cut to `limit` bytes of EUC-KR."""
    return in_euc_kr(text)[:limit].decode("cp949", "ignore")


def fill(template: str, values: Mapping[str, str], *, wrapped: bool) -> str | None:
    """Fill in a template, or return None if a value is missing. `wrapped` keys are `#{name}`."""
    try:
        return _VARIABLE.sub(lambda variable: values[variable[0 if wrapped else 1]], template)
    except KeyError:
        return None


def follows(template: str, text: str) -> bool:
    """Return whether the text matches the template, for some values of its variables."""
    first, *others = _VARIABLE.split(template)[::2]
    if not others:
        return text == first
    position = len(first)
    for fixed in others[:-1]:
        found = text.find(fixed, position)
        if found < 0:
            return False
        position = found + len(fixed)
    return text.startswith(first) and text[position:].endswith(others[-1])
