"""Renders Liquid texts with one recipient's variables."""

from collections.abc import Callable, Mapping

from liquid import BoundTemplate
from liquid.exceptions import (
    LiquidError,
    LiquidInterrupt,
    LoopIterationLimitError,
    OutputStreamLimitError,
    ResourceLimitError,
)
from markupsafe import Markup

from pabal.domain.messages import InvalidField
from pabal.templates.budget import RenderBudget
from pabal.templates.liquid.context import MessageContext, UndefinedVariable
from pabal.templates.liquid.parsing import MOST_ITERATIONS, MOST_OUTPUT_BYTES, describe, parse
from pabal.templates.locales import LocaleSettings

_LIMITS: dict[type, str] = {
    LoopIterationLimitError: f"loops over {MOST_ITERATIONS:,} times",
    OutputStreamLimitError: f"grows past {MOST_OUTPUT_BYTES:,} bytes",
}
_BAD_VALUE = TypeError, ValueError, ArithmeticError, LookupError, AttributeError, RecursionError
"""What the library lets through when a value is not of the kind that a tag or filter expects."""


class LiquidRenderer:
    """Renders the texts of one message, within its time budget. Raises `InvalidField`."""

    __slots__ = ("_budget", "_formats", "_variables")

    def __init__(
        self, variables: Mapping[str, object], formats: LocaleSettings, budget: RenderBudget
    ) -> None:
        self._variables = variables
        self._formats = formats
        self._budget = budget
        budget.next_message()

    def text(self, field: str, source: str, escape: Callable[[str], str]) -> str:
        """Render plain text, passing each printed value through `escape`."""
        if "{" not in source:
            return source
        return self._render(field, parse(source).as_text, self._variables, escape)

    def html(self, field: str, source: str, fragments: Mapping[str, str] | None = None) -> str:
        """Render HTML with every value escaped. `fragments` are variables that are HTML already."""
        trusted = {name: Markup(html) for name, html in (fragments or {}).items()}
        return self._render(field, parse(source).as_html, {**self._variables, **trusted}, str)

    def _render(
        self,
        field: str,
        template: BoundTemplate,
        variables: Mapping[str, object],
        escape: Callable[[str], str],
    ) -> str:
        self._budget.resume()
        context = MessageContext(template, variables, self._formats, self._budget, escape)
        output = context.get_buffer()
        try:
            for node in template.nodes:
                node.render_to_output(context, output)
            self._budget.tick()
        except UndefinedVariable as undefined:
            raise undefined.error from None
        except InvalidField as error:
            raise _failure(field, str(error), error.code) from None
        except ResourceLimitError as error:
            reason = _LIMITS.get(type(error), "assigns too much to its own variables")
            raise _failure(field, reason, "template_limit") from None
        except LiquidError as error:
            raise _failure(field, describe(error), "template_error") from None
        except (*_BAD_VALUE, LiquidInterrupt):
            raise _failure(field, "gets a value that it cannot use", "template_error") from None
        return output.getvalue()


def _failure(field: str, reason: str, code: str) -> InvalidField:
    return InvalidField("template", f"`{field}`: {reason}", code)
