"""Texts with `#{name}` variables. A value is only ever text: it is never read as a template."""

import html
import re
from collections.abc import Callable, Mapping

from msgspec import Struct

from pabal.domain.messages import AlimTalk, Channel, Content, InvalidField
from pabal.domain.unicode import composed

LONGEST_TEXT = 200_000
_MOST_VARIABLES = 500
_VARIABLE = re.compile(r"#\{([^{}]+)\}")
_LINE_BREAKS = re.compile("[\r\n\v\f\x1c-\x1e\x85\u2028\u2029]+")


class Wording(Struct, frozen=True, omit_defaults=True):
    """What a message says on each channel."""

    title: str | None = None
    """A push's title, an email's subject."""
    body: str | None = None
    html: str | None = None
    """For email. Values are escaped."""
    sms: str | None = None
    """The text for SMS, if not `body`."""
    alimtalk: dict[str, str] = {}
    """Each provider's id for the approved template, whose text `body` must be."""

    def variables(self) -> list[str]:
        texts = filter(None, (self.title, self.body, self.html, self.sms))
        return list(dict.fromkeys(name for text in texts for name in _VARIABLE.findall(text)))

    def render(self, channel: Channel, values: Mapping[str, str] | None) -> Content:
        """With no `values` at all, `#{` is just text. Raises `InvalidField`."""

        def fill(text: str | None, escape: Callable[[str], str] = str) -> str | None:
            return text if text is None or values is None else _filled(text, values, escape)

        match channel:
            case "push":
                return Content(fill(self.title), fill(self.body))
            case "sms" if self.sms is not None:
                return Content(body=_composed(fill(self.sms)))
            case "sms":
                return Content(_composed(fill(self.title, _one_line)), _composed(fill(self.body)))
            case "alimtalk":
                names = _VARIABLE.findall(self.body or "") if self.alimtalk else []
                used = {name: _composed(_value(values or {}, name)) or "" for name in names}
                alimtalk = AlimTalk(self.alimtalk, used) if self.alimtalk else None
                return Content(body=_composed(fill(self.body)), alimtalk=alimtalk)
            case "email":
                subject = fill(self.title, _one_line)
                return Content(subject, fill(self.body), html=fill(self.html, html.escape))


def _filled(text: str, values: Mapping[str, str], escape: Callable[[str], str]) -> str:
    parts = _VARIABLE.split(text)
    if len(parts) > 2 * _MOST_VARIABLES + 1:
        raise InvalidField("variables", f"a text may use at most {_MOST_VARIABLES}")
    found = [_value(values, name) for name in parts[1::2]]
    # Checked before it is built, since a long value used many times could fill the memory.
    if sum(map(len, found)) > LONGEST_TEXT:
        raise InvalidField("variables", "make the text too long", "payload_too_large")
    parts[1::2] = map(escape, found)
    return "".join(parts)


def _value(values: Mapping[str, str], name: str) -> str:
    if name not in values:
        raise InvalidField(f"variables.{name}", "is missing", "missing_variable")
    return values[name]


def _one_line(value: str) -> str:
    return _LINE_BREAKS.sub(" ", value)


def _composed(text: str | None) -> str | None:
    return text and composed(text)
