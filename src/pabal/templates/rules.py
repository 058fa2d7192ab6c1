"""Fills in `#{name}` variables. A value is always plain text, never itself a template."""

import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from msgspec import Struct

from pabal.channels.base import TextField
from pabal.channels.registry import CHANNELS
from pabal.domain.messages import AlimTalk, Channel, Content, InvalidField
from pabal.infra.unicode import composed

LONGEST_TEXT = 200_000
_MOST_VARIABLES = 500
_VARIABLE = re.compile(r"#\{([^{}]+)\}")


class TemplateContent(Struct, frozen=True, omit_defaults=True):
    """A message's texts for every channel, before their variables are filled in."""

    title: str | None = None
    """A push's title, an email's subject."""
    body: str | None = None
    html: str | None = None
    """For email. Values are escaped."""
    sms: str | None = None
    """The text for SMS, if not `body`."""
    alimtalk: dict[str, str] = {}
    """Each provider's id for the approved template, whose text `body` must be."""
    button_variables: list[str] = []
    """Variables that the approved AlimTalk template uses outside its text, as in a button."""

    def variables(self) -> list[str]:
        """Return the names of the variables that the template uses, each once."""
        in_texts = variables_in([self.title, self.body, self.html, self.sms])
        return list(dict.fromkeys([*in_texts, *self.button_variables]))

    def render(self, channel: Channel, values: Mapping[str, str] | None) -> Content:
        """Return what a channel sends, with the variables filled in. Raises `InvalidField`.

        If `values` is None the message uses no variables, and `#{` is ordinary text.
        """
        return CHANNELS[channel].render(_TemplateDraft(self, values))


class _TemplateDraft(Struct, frozen=True, gc=False):
    """A channel's view (its `Draft`) of a template and one recipient's values."""

    template: TemplateContent
    values: Mapping[str, str] | None

    def text(self, field: TextField, escape: Callable[[str], str] = str) -> str | None:
        text: str | None = getattr(self.template, field)
        return text if text is None or self.values is None else _filled(text, self.values, escape)

    def approved_template(self) -> AlimTalk | None:
        template, values = self.template, self.values or {}
        if not template.alimtalk:
            return None
        required = [*variables_in(template.body), *template.button_variables]
        # The vendor gets every value, since only it knows all that its template uses.
        given = {name: _value(values, name) for name in required} | dict(values)
        return AlimTalk(template.alimtalk, {name: composed(text) for name, text in given.items()})


def as_texts(values: Mapping[str, object]) -> dict[str, str]:
    """Return the variables as strings. Raises `InvalidField` for any but a string or number."""
    return {
        name: value if type(value) is str else _as_number(name, value)
        for name, value in values.items()
    }


def variables_in(document: object) -> Iterator[str]:
    """Yield the name of each `#{name}` in a string or in JSON's values, repeats included."""
    if isinstance(document, str):
        yield from _VARIABLE.findall(document)
    elif isinstance(document, dict | list):
        for item in document.values() if isinstance(document, dict) else document:
            yield from variables_in(item)


def filled_json(document: Any, values: Mapping[str, str]) -> Any:
    """Return JSON with the variables in its values filled in. Raises `InvalidField`."""
    # The limits hold for the document as a whole, or many short strings could fill the memory.
    found = _values_of(list(variables_in(document)), values)
    return _filled_throughout(document, values) if found else document


def _filled_throughout(document: object, values: Mapping[str, str]) -> object:
    if isinstance(document, dict):
        return {key: _filled_throughout(item, values) for key, item in document.items()}
    if isinstance(document, list):
        return [_filled_throughout(item, values) for item in document]
    return _filled(document, values, str) if isinstance(document, str) else document


def _filled(text: str, values: Mapping[str, str], escape: Callable[[str], str]) -> str:
    parts = _VARIABLE.split(text)
    parts[1::2] = map(escape, _values_of(parts[1::2], values))
    return "".join(parts)


def _values_of(names: list[str], values: Mapping[str, str]) -> list[str]:
    if len(names) > _MOST_VARIABLES:
        raise InvalidField("variables", f"a text may use at most {_MOST_VARIABLES}")
    found = [_value(values, name) for name in names]
    # Checked before it is built, since a long value used many times could fill the memory.
    if sum(map(len, found)) > LONGEST_TEXT:
        raise InvalidField("variables", "make the text too long", "payload_too_large")
    return found


def _value(values: Mapping[str, str], name: str) -> str:
    if name not in values:
        raise InvalidField(f"variables.{name}", "is missing", "missing_variable")
    return values[name]


def _as_number(name: str, value: object) -> str:
    """Format a number in plain digits: no exponent, and no `.0` on a whole number."""
    if type(value) not in (int, float):
        raise InvalidField(f"variables.{name}", "must be a string or a number")
    return f"{Decimal(repr(value)):f}".removesuffix(".0")
