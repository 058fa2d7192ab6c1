"""What a user's profile may hold, and how a change applies to it. No I/O."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.json import Decoder, encode
from msgspec.structs import replace

from pabal.domain.messages import Carrier, Channel, InvalidField
from pabal.infra.field_errors import matching
from pabal.infra.request_fields import Locale as Locale
from pabal.infra.times import check_time_zone as check_time_zone

MAX_ATTRIBUTES = 50
_MAX_EXACT_INTEGER = 2**53
"""Larger numbers would be rounded when a filter compares them."""

AttributeName = Annotated[
    str,
    matching(
        r"^\w([\w .-]{0,62}\w)?$(?!\n)",
        "a name of at most 64 letters, digits and _, with any space, - or . between them",
    ),
]
AttributeNumber = (
    Annotated[int, Meta(ge=-_MAX_EXACT_INTEGER, le=_MAX_EXACT_INTEGER)]
    | Annotated[float, Meta(ge=-1e15, le=1e15)]
)
AttributeText = Annotated[
    str, Meta(max_length=255), matching(r"^[^\x00]*$", "text with no NUL character")
]
AttributeValue = bool | AttributeNumber | AttributeText
Attributes = dict[str, bool | int | float | str]
AttributeChanges = Annotated[
    dict[AttributeName, AttributeValue | None], Meta(max_length=2 * MAX_ATTRIBUTES)
]
"""New values by name. Null removes an attribute."""

_decode_attributes = Decoder(Attributes).decode


class UserProfile(Struct, frozen=True, gc=False):
    phone: str | None = None
    email: str | None = None
    time_zone: str | None = None
    carrier: Carrier | None = None
    locale: str | None = None
    attributes: Attributes = {}

    def addresses(self) -> set[tuple[Channel, str]]:
        by_channel: dict[Channel, str | None] = {"sms": self.phone, "email": self.email}
        return {(channel, address) for channel, address in by_channel.items() if address}

    def changed(self, changes: Mapping[str, Any]) -> "UserProfile":
        """Return the profile with these fields set. None clears a field.

        Attributes are merged by name. Raises `InvalidField` if there would be too many.
        """
        if "attributes" not in changes:
            return replace(self, **changes)
        given = changes["attributes"]
        attributes = {} if given is None else self.attributes | given
        if None in attributes.values():
            attributes = {name: value for name, value in attributes.items() if value is not None}
        if len(attributes) > MAX_ATTRIBUTES:
            raise InvalidField("attributes", f"a user may have at most {MAX_ATTRIBUTES}")
        return replace(self, **{**changes, "attributes": attributes})

    def stored(self) -> tuple[str | None, ...]:
        """Return the values of the profile's columns, in the order of its fields."""
        attributes = encode(self.attributes).decode() if self.attributes else None
        return self.phone, self.email, self.time_zone, self.carrier, self.locale, attributes


def stored_profile(*columns: Any) -> UserProfile:
    """Return the profile whose columns these are: the reverse of `UserProfile.stored`."""
    return UserProfile(*columns[:-1], stored_attributes(columns[-1]))  # type: ignore[call-arg]


def stored_attributes(column: str | None) -> Attributes:
    return _decode_attributes(column) if column else {}


@lru_cache(maxsize=1024)
def canonical_locale(tag: str) -> str:
    """Return a language tag in its usual form: `zh_hant_tw` becomes `zh-Hant-TW`."""
    language, *rest = tag.lower().replace("_", "-").split("-")
    cases = {2: str.upper, 4: str.title}
    return "-".join([language, *(cases.get(len(part), str)(part) for part in rest)])
