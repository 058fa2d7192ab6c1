"""Validates a caller's raw overrides against a vendor's schema, and merges them.

A rule takes a field's name and its value. It returns the value in one canonical spelling, as a
copy if it changed, or raises `InvalidField`.
"""

import re
from collections.abc import Callable
from typing import Any

from pabal.domain.messages import InvalidField

Json = dict[str, Any]
Rule = Callable[[str, Any], Any]

_CAPITAL = re.compile("[A-Z]")


def typed(description: str, *types: type) -> Rule:
    """Return a rule that takes only values of exactly these types."""

    def rule(field: str, value: Any) -> Any:
        if type(value) not in types:
            raise InvalidField(field, f"must be {description}")
        return value

    return rule


text = typed("a string", str)
flag = typed("true or false", bool)
integer = typed("a whole number", int)
number = typed("a number", int, float)
any_object = typed("an object", dict)
_any_list = typed("a list", list)


def matching(pattern: str, description: str) -> Rule:
    """Return a rule that takes only strings that match the whole pattern."""
    matches = re.compile(pattern, re.ASCII).fullmatch

    def rule(field: str, value: Any) -> Any:
        if not isinstance(value, str) or not matches(value):
            raise InvalidField(field, f"must be {description}")
        return value

    return rule


def one_of(*choices: str) -> Rule:
    return matching("|".join(choices), f"one of these strings: {', '.join(choices)}")


def refused(reason: str) -> Rule:
    """Return a rule that refuses any value."""

    def rule(field: str, _value: Any) -> Any:
        raise InvalidField(field, reason)

    return rule


def list_of(item: Rule) -> Rule:
    return lambda field, value: [item(field, each) for each in _any_list(field, value)]


def snake_case(name: str) -> str:
    return _CAPITAL.sub(lambda capital: "_" + capital[0].lower(), name)


def fields(
    rules: dict[str, Rule], spelling: Callable[[str], str] = str, others: Rule | None = None
) -> Rule:
    """Return the rule for an object. A field with no rule follows `others`, or is refused."""
    unknown = others or refused("is not a field that can be set here")

    def rule(field: str, value: Any) -> Json:
        checked: Json = {}
        for key, item in any_object(field, value).items():
            name = spelling(key)
            if name in checked:
                raise InvalidField(f"{field}.{key}", "is given twice, in two spellings")
            checked[name] = rules.get(name, unknown)(f"{field}.{key}", item)
        return checked

    return rule


def anything(_field: str, value: Any) -> Any:
    return value


def merged(defaults: Json, overrides: Json) -> Json:
    """Return `overrides` merged over `defaults`, object by object. Neither is changed."""
    result = defaults | overrides
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(defaults.get(key), dict):
            result[key] = merged(defaults[key], value)
    return result
