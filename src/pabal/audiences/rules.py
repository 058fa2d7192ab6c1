"""The filter that says which users of an app belong to an audience. No I/O."""

from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from pabal.domain.messages import DeviceKind, InvalidField
from pabal.infra.request_fields import RequestBody
from pabal.users.rules import AttributeName, AttributeNumber, AttributeText, AttributeValue, Locale

MAX_CONDITIONS = 20
MAX_CHOICES = 500

_Choices = Meta(min_length=1, max_length=MAX_CHOICES)
_Bound = AttributeNumber | AttributeText | UnsetType


class AttributeRange(RequestBody, frozen=True):
    """Bounds on a number, or on a text such as an ISO date, which is compared by code point."""

    gt: _Bound = UNSET
    gte: _Bound = UNSET
    lt: _Bound = UNSET
    lte: _Bound = UNSET

    def bounds(self) -> dict[str, int | float | str]:
        """Return the bounds that are given, by name."""
        named = ((name, getattr(self, name)) for name in self.__struct_fields__)
        return {name: bound for name, bound in named if bound is not UNSET}


AttributeCondition = AttributeValue | Annotated[list[AttributeValue], _Choices] | AttributeRange
"""Equal to a value, equal to one of a list, or within a range."""


class Audience(RequestBody, frozen=True):
    """The users who meet every condition. With no condition, it is everyone in the app."""

    # Null is refused throughout: a value that went missing must not widen the audience.
    attributes: Annotated[
        dict[AttributeName, AttributeCondition], Meta(max_length=MAX_CONDITIONS)
    ] = {}
    locale: Locale | Annotated[list[Locale], _Choices] | UnsetType = UNSET
    platform: DeviceKind | Annotated[list[DeviceKind], _Choices] | UnsetType = UNSET

    def check(self, within: str) -> None:
        """Raise `InvalidField` for a range that makes no sense. `within` is the filter's field."""
        for name, condition in self.attributes.items():
            if isinstance(condition, AttributeRange):
                are_texts = {isinstance(bound, str) for bound in condition.bounds().values()}
                if len(are_texts) != 1:
                    reason = "needs some of gt, gte, lt and lte, all numbers or all texts"
                    raise InvalidField(f"{within}.attributes.{name}", reason)

    @property
    def locales(self) -> list[str]:
        return _listed(self.locale)

    @property
    def platforms(self) -> list[str]:
        return _listed(self.platform)


def _listed(given: str | list[str] | list[DeviceKind] | UnsetType) -> list[str]:
    return [] if given is UNSET else [given] if isinstance(given, str) else list(given)
