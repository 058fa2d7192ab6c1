"""Turns a msgspec validation error into the name of the field at fault and a readable reason."""

import re

from msgspec import Meta, ValidationError

from pabal.domain.messages import InvalidField

_NAMED = re.compile(r"Object (?:contains unknown|missing required) field `(.*)`", re.DOTALL)
_LOCATED = re.compile(r"(.*) - at (?:`key` in )?`\$(.*)`", re.DOTALL)
_MISMATCH = re.compile(r"Expected `str` matching regex (.*)", re.DOTALL)
BAD_TIME = "Invalid RFC3339 encoded datetime"
_TIME_RULE = "must be a time with its offset, such as 2030-01-31T09:00+09:00"

_REASONS = {BAD_TIME: _TIME_RULE, "Expected `datetime` with a timezone component": _TIME_RULE}
_REASONS["Expected `datetime` with no timezone component"] = (
    "must be a time with no offset, such as 2030-01-31T09:00"
)
_DESCRIPTIONS: dict[str, str] = {}
"""Each pattern in words, keyed by the pattern as msgspec's errors quote it."""


def matching(pattern: str, description: str) -> Meta:
    """Constrain a string to a pattern. A mismatch is reported as "must be `description`"."""
    _DESCRIPTIONS[repr(pattern)] = description
    return Meta(pattern=pattern)


def invalid_field(error: ValidationError, within: str = "") -> InvalidField:
    """Return the error as a field and a reason. `within` is the path of what was being decoded."""
    located = _LOCATED.fullmatch(str(error))
    reason, path = located.groups() if located else (str(error), "")
    if named := _NAMED.fullmatch(reason):
        path += f".{named[1]}"
        reason = "is required" if "missing required" in reason else "is not a known field"
    elif mismatch := _MISMATCH.fullmatch(reason):
        description = _DESCRIPTIONS.get(mismatch[1])  # A plug-in's own patterns have none.
        reason = f"must be {description}" if description else "is not in the expected format"
    field = (within + path).replace("[...]", "").removeprefix(".")
    return InvalidField(field, _REASONS.get(reason, reason))


def nested_under(error: InvalidField, parent: str) -> InvalidField:
    """Return the same error with `parent` before its field's path, as in `to[3].phone`."""
    return InvalidField(f"{parent}.{error.field}".rstrip("."), str(error), error.code)
