"""What Korean vendors have in common: EUC-KR, AlimTalk's templates and Korean time."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta, timezone
from typing import Any

from pabal.simulator.faults import AlimTalkTemplate

ApprovedTemplates = Mapping[str, AlimTalkTemplate]
Button = dict[str, str]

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


def fill_buttons(
    template: AlimTalkTemplate, values: Mapping[str, str], *, wrapped: bool
) -> list[Button] | None:
    """Fill in a template's own buttons, or return None if a value is missing."""
    buttons: list[Any] = [
        {"type": "WL"} | {key: fill(text, values, wrapped=wrapped) for key, text in button.items()}
        for button in template.buttons or ()
    ]
    return None if any(None in button.values() for button in buttons) else buttons


def read_buttons(
    template: AlimTalkTemplate, sent: Sequence[Mapping[str, Any]], names: Mapping[str, str]
) -> list[Button] | None:
    """Return the buttons of a request, or None unless they are those of the template.

    `names` gives, for each of the vendor's keys, that in the record.
    """
    buttons = [{ours: each[key] for key, ours in names.items() if key in each} for each in sent]
    if template.buttons is None:
        return buttons
    approved = [{"type": "WL"} | button for button in template.buttons]
    is_same = len(buttons) == len(approved) and all(
        button.keys() == model.keys() and all(follows(model[key], button[key]) for key in model)
        for button, model in zip(buttons, approved, strict=True)
    )
    return buttons if is_same else None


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
