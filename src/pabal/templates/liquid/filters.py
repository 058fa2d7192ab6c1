"""The filters that templates may use, each wrapped so that one call is small and quick.

The library checks its limits between steps, and a single `replace` or `join` can make gigabytes.
So each call's input is checked before it runs, and its result after.
"""

from collections.abc import Callable, Mapping, Sized
from functools import partial
from typing import Any
from urllib.parse import quote

from pabal.domain.messages import InvalidField
from pabal.templates.budget import limit_exceeded
from pabal.templates.liquid import formats
from pabal.templates.liquid.context import (
    LARGEST_VALUE,
    MessageContext,
    Missing,
    check_size,
    value_too_large,
)

Filter = Callable[..., Any]

_LARGEST_NUMBER = 10**formats.MOST_DIGITS
_LONGEST_INPUT = {"uniq": 1000, "strip_html": 20_000}
"""For the filters whose time grows with the square of their input."""
_CONSTANT_TIME = {"size", "first", "last", "default"}
_LOCALIZED: dict[str, Filter] = {
    "number": formats.number,
    "money": formats.money,
    **{kind: partial(formats.moment, kind) for kind in ("date", "time", "datetime")},
}


def bounded_filters(standard: Mapping[str, Filter]) -> dict[str, Filter]:
    """Return Pabal's filters and the standard ones, less `safe`, which would undo escaping."""
    filters = {**standard, **_LOCALIZED, "url_escape": _url_escape}
    return {name: _bounded(name, each) for name, each in filters.items() if name != "safe"}


def _url_escape(value: object) -> str:
    """Percent-encode a value for any part of a URL. `url_encode` would write a space as `+`."""
    return quote(str(value), safe="")


def _bounded(name: str, function: Filter) -> Filter:
    needs_environment = getattr(function, "with_environment", False)
    is_localized = name in _LOCALIZED

    def call(context: MessageContext, value: object, /, *arguments: object, **named: Any) -> object:
        if name == "default" and type(value) is Missing:
            value = None
        for each in (value, *arguments, *named.values()):
            if type(each) is Missing:
                if name != "default":  # Its argument is an error only if it comes to be used.
                    each.refuse()
            elif type(each) is not int and name not in _CONSTANT_TIME:
                check_size(each)
        if not is_localized:
            _check_cost(name, value, arguments)
        if needs_environment:
            named["environment"] = context.env
        try:
            if is_localized:
                result = function(context.formats, value, *arguments, **named)
            else:
                result = function(value, *arguments, **named)
        except (ValueError, ArithmeticError) as error:
            reason = error if is_localized else "cannot take this value"
            raise InvalidField("template", f"`{name}` {reason}", "template_error") from None
        if type(result) is int and abs(result) >= _LARGEST_NUMBER:
            raise limit_exceeded(f"makes a number of over {formats.MOST_DIGITS} digits")
        context.budget.tick()
        return result

    return call


def _check_cost(name: str, value: object, arguments: tuple[object, ...]) -> None:
    """Refuse a call whose time or result would be out of proportion to its input."""
    if name in _LONGEST_INPUT and _length(value) > _LONGEST_INPUT[name]:
        raise limit_exceeded(f"gives `{name}` a value longer than {_LONGEST_INPUT[name]:,}")
    if name == "replace" and len(arguments) == 2:
        if str(value).count(str(arguments[0])) * len(str(arguments[1])) > LARGEST_VALUE:
            raise value_too_large()
    elif name == "join" and arguments:
        if _length(value) * len(str(arguments[0])) > LARGEST_VALUE:
            raise value_too_large()
    elif name == "round" and arguments and len(str(arguments[0]).removeprefix("-")) > 2:
        raise limit_exceeded("gives `round` a number of decimals that is not from -99 to 99")


def _length(value: object) -> int:
    """Return the length of a value. Filters flatten nested lists, so all their items count."""
    if isinstance(value, list | tuple):
        return sum(_length(item) if isinstance(item, list | tuple) else 1 for item in value)
    return len(value) if isinstance(value, Sized) else 0
