"""The state of one rendering: how variables are looked up, and how values are printed."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn, TextIO

from liquid import BoundTemplate, RenderContext
from liquid.builtin.expressions.filtered import FilteredExpression
from liquid.builtin.expressions.path import Path
from liquid.builtin.output import OutputNode
from liquid.expression import Expression
from liquid.stringify import to_liquid_string
from liquid.token import Token

from pabal.domain.messages import InvalidField
from pabal.templates.budget import RenderBudget, limit_exceeded
from pabal.templates.locales import LocaleSettings
from pabal.templates.placeholders import missing_variable, plain_digits

LARGEST_VALUE = 1_000_000
"""In characters, where each item of a list or an object counts as `_ITEM_SIZE` more."""
_ITEM_SIZE = 50
_LONG_TEXT = 1000


class UndefinedVariable(Exception):  # Not a `ValueError`, which the library would swallow.
    """A variable that was not given has been used for more than a condition."""

    def __init__(self, name: str) -> None:
        self.error = missing_variable(name)


class Missing(Mapping[object, object]):
    """A variable that was not given. It is nil in a condition, and any other use is an error."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __liquid__(self) -> None:
        return None

    def refuse(self) -> NoReturn:
        raise UndefinedVariable(self.name)

    def __getitem__(self, key: object) -> object:
        self.refuse()

    def __iter__(self) -> Iterator[object]:
        self.refuse()

    def __len__(self) -> int:
        self.refuse()

    def __int__(self) -> int:
        self.refuse()

    def __str__(self) -> str:
        self.refuse()


class MessageContext(RenderContext):
    """The library's context, with the reader's locale settings and the request's time budget."""

    __slots__ = ("budget", "escape", "formats")

    def __init__(
        self,
        template: BoundTemplate,
        variables: Mapping[str, object],
        formats: LocaleSettings,
        budget: RenderBudget,
        escape: Callable[[str], str],
    ) -> None:
        super().__init__(template, globals=variables)
        self.formats = formats
        self.budget = budget
        self.escape = escape

    def get(self, path: list[Any], *, token: object = None, default: object = None) -> object:
        """Return the value at a path such as `item.name`, or else `Missing`."""
        reached = 1
        try:
            root = path[0]
            for names in self.scope._maps:  # Its own look-up raises an exception for each miss.
                if root in names:
                    value: Any = names[root]
                    break
            else:
                raise KeyError(root)
            for key in path[1:]:
                if type(value) is Missing:
                    return value
                reached += 1
                is_field = type(value) is dict and type(key) is str and key in value
                value = value[key] if is_field else self.get_item(value, key)
        except (LookupError, TypeError):
            return Missing(_spelled(path[:reached]))
        if type(value) in (list, dict) or (isinstance(value, str) and len(value) > _LONG_TEXT):
            self.budget.tick()  # Comparing or searching it can take a while.
        return value

    def filter(self, name: str, token: Token | None) -> Callable[..., object]:
        """Return a filter. Parsing has checked its name, and each one takes the context."""
        return partial(self.env.filters[name], self)


class PrintNode(OutputNode):
    """`{{ value }}`, which prints numbers in plain digits and refuses to print an object."""

    __slots__ = ("_path",)

    def __init__(self, token: Token, expression: Expression) -> None:
        super().__init__(token, expression)
        self._path = _fixed_path(expression)

    def render_to_output(self, context: RenderContext, buffer: TextIO) -> int:
        assert isinstance(context, MessageContext)
        value = context.get(self._path) if self._path else self.expression.evaluate(context)
        if type(value) in (str, int) and not context.autoescape:  # The usual case, made quick.
            return buffer.write(context.escape(str(value)))
        if type(value) is float:
            value = plain_digits(value)
        elif type(value) is dict:
            reason = f"prints the object `{self.expression}`; name one of its fields"
            raise InvalidField("template", reason, "template_error")
        elif type(value) is list:
            check_size(value)
        return buffer.write(context.escape(to_liquid_string(value, context.autoescape)))


def check_size(value: object) -> None:
    """Raise `InvalidField` if a value is over `LARGEST_VALUE`, without reading much more of it."""
    size, pending = 0, [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            size += len(value)
        elif isinstance(value, list | tuple | dict | range):
            size += _ITEM_SIZE * len(value)
            if size <= LARGEST_VALUE:
                pending.extend(value.values() if isinstance(value, dict) else value)
        if size > LARGEST_VALUE:
            raise value_too_large()


def value_too_large() -> InvalidField:
    return limit_exceeded(f"works on a value of over {LARGEST_VALUE:,} characters")


def _fixed_path(expression: Expression) -> list[Any] | None:
    """Return the path of an expression that is only a variable, such as `item.name`."""
    if type(expression) is FilteredExpression and not expression.filters:
        left = expression.left
        if type(left) is Path and not any(isinstance(key, Path) for key in left.path):
            return list(left.path)
    return None


def _spelled(path: list[object]) -> str:
    parts = (f".{key[:100]}" if isinstance(key, str) else _index(key) for key in path)
    return "".join(parts).removeprefix(".")


def _index(key: object) -> str:
    return f"[{key.name if isinstance(key, Missing) else key if isinstance(key, int) else '…'}]"
