"""Fills in `#{name}` variables. A value is always plain text, never itself a template."""

import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from pabal.domain.messages import InvalidField

LONGEST_TEXT = 200_000
_MOST_VARIABLES = 500
_VARIABLE = re.compile(r"#\{([^{}]+)\}")


def filled(text: str, values: Mapping[str, object], escape: Callable[[str], str] = str) -> str:
    """Return a text with each variable's value, passed through `escape`. Raises `InvalidField`."""
    parts = _VARIABLE.split(text)
    parts[1::2] = map(escape, _values_of(parts[1::2], values))
    return "".join(parts)


def filled_json(document: Any, values: Mapping[str, object]) -> Any:
    """Return JSON with the variables in its values filled in. Raises `InvalidField`."""
    # The limits hold for the document as a whole, or many short strings could fill the memory.
    found = _values_of(list(variables_in(document)), values)
    return _filled_throughout(document, values) if found else document


def variables_in(document: object) -> Iterator[str]:
    """Yield the name of each `#{name}` in a string or in JSON's values, repeats included."""
    if isinstance(document, str):
        yield from _VARIABLE.findall(document)
    elif isinstance(document, dict | list):
        for item in document.values() if isinstance(document, dict) else document:
            yield from variables_in(item)


def as_texts(values: Mapping[str, object]) -> dict[str, str]:
    """Return the variables as strings. Raises `InvalidField` for any but a string or number."""
    return {name: text_of(values, name) for name in values}


def text_of(values: Mapping[str, object], name: str) -> str:
    """Return one variable as a string. Raises `InvalidField` unless it is a string or number."""
    value = values.get(name)
    if type(value) is str:
        return value
    if name not in values:
        raise missing_variable(name)
    if type(value) is not int and type(value) is not float:
        raise InvalidField(f"variables.{name}", "must be a string or a number")
    return plain_digits(value)


def plain_digits(number: float) -> str:
    """Format a number with no exponent, and no `.0` on a whole number."""
    return f"{Decimal(repr(number)):f}".removesuffix(".0")


def missing_variable(name: str) -> InvalidField:
    return InvalidField(f"variables.{name}", "is missing", "missing_variable")


def _filled_throughout(document: object, values: Mapping[str, object]) -> object:
    if isinstance(document, dict):
        return {key: _filled_throughout(item, values) for key, item in document.items()}
    if isinstance(document, list):
        return [_filled_throughout(item, values) for item in document]
    return filled(document, values) if isinstance(document, str) else document


def _values_of(names: list[str], values: Mapping[str, object]) -> list[str]:
    if len(names) > _MOST_VARIABLES:
        raise InvalidField("variables", f"a text may use at most {_MOST_VARIABLES}")
    found = [text_of(values, name) for name in names]
    # Checked before it is built, since a long value used many times could fill the memory.
    if sum(map(len, found)) > LONGEST_TEXT:
        raise InvalidField("variables", "make the text too long", "payload_too_large")
    return found
