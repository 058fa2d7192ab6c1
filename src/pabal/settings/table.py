"""The base class and the value types that settings tables share."""

from typing import Annotated

from msgspec import Meta, Struct

from pabal.infra.field_errors import matching

DAY = 86_400
Name = Annotated[
    str,
    matching(r"^[A-Za-z0-9][A-Za-z0-9_.-]*\Z", "a letter or digit, then letters, digits and . _ -"),
    Meta(max_length=64),
]
Positive = Annotated[int, Meta(ge=1, le=1_000_000_000)]
Seconds = Annotated[float, Meta(gt=0, le=DAY)]


class SettingsTable(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of settings. An unknown key is refused, so that a misspelling is noticed."""
