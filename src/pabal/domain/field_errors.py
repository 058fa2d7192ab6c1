"""Turns the validator's sentence into the name of the field at fault."""

import re

from msgspec import ValidationError

from pabal.domain.messages import InvalidField

_NAMED = re.compile(r"Object (?:contains unknown|missing required) field `(.*)`", re.DOTALL)
_LOCATED = re.compile(r"(.*) - at (?:`key` in )?`\$(.*)`", re.DOTALL)


def invalid_field(error: ValidationError, within: str = "") -> InvalidField:
    located = _LOCATED.fullmatch(str(error))
    reason, path = located.groups() if located else (str(error), "")
    if named := _NAMED.fullmatch(reason):
        path += f".{named[1]}"
        reason = "is required" if "missing required" in reason else "is not a known field"
    return InvalidField((within + path).replace("[...]", "").removeprefix("."), reason)
