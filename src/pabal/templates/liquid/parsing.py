"""Parses a Liquid text once, checks it, and adds the checks that bound its rendering."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, TextIO

from liquid import BoundTemplate, Environment, RenderContext
from liquid.ast import BlockNode, Node
from liquid.builtin.expressions.filtered import FilteredExpression
from liquid.builtin.expressions.logical import EqExpression, NeExpression
from liquid.builtin.expressions.primitive import Blank, RangeLiteral
from liquid.builtin.output import Output
from liquid.builtin.tags.echo_tag import EchoTag
from liquid.builtin.tags.for_tag import BreakNode, ContinueNode, ForNode
from liquid.exceptions import LiquidError, LiquidSyntaxError
from liquid.expression import Expression
from liquid.limits import to_int
from liquid.output import NullIO

from pabal.domain.messages import InvalidField
from pabal.templates.budget import limit_exceeded
from pabal.templates.liquid.context import LARGEST_VALUE, MessageContext, PrintNode
from pabal.templates.liquid.filters import bounded_filters

MOST_ITERATIONS = 10_000
MOST_OUTPUT_BYTES = 256 * 1024
MOST_TAGS = 2000
LONGEST_TAG = 5000
DEEPEST_NESTING = 20

_MOST_RAW_BLOCKS = 50
_OPENING = re.compile(r"\{[{%]")
_RAW_OPENING = re.compile(r"\{%-?\s*(?:raw|doc)\b")
_LONG_GAP = re.compile(r"\s{200}")


class _Print(Output):
    node_class = PrintNode


class _Echo(EchoTag):
    node_class = PrintNode  # type: ignore[assignment]


class _BoundedEnvironment(Environment):
    block_nesting_limit = DEEPEST_NESTING
    loop_iteration_limit = MOST_ITERATIONS
    output_stream_limit = MOST_OUTPUT_BYTES
    local_namespace_limit = 4 * LARGEST_VALUE

    def setup_tags_and_filters(self, *, extra: bool = False) -> None:
        super().setup_tags_and_filters(extra=extra)
        for name in ("include", "render", "tablerow"):
            del self.tags[name]
        self.add_tag(_Print)
        self.add_tag(_Echo)
        self.filters = bounded_filters(self.filters)


TEXT_ENVIRONMENT = _BoundedEnvironment()
HTML_ENVIRONMENT = _BoundedEnvironment(autoescape=True)


class ParsedText(NamedTuple):
    """A Liquid text that is ready to render, as plain text or as HTML."""

    as_text: BoundTemplate
    as_html: BoundTemplate
    variables: list[str]
    """The names that it reads and does not assign itself."""


@lru_cache(2048)
def parse(source: str) -> ParsedText:
    """Return a text's syntax tree. Raises `InvalidField`, for the field `template`."""
    _check_delimiters(source)
    try:
        template = TEXT_ENVIRONMENT.from_string(source)
        _prepare_nodes(template.nodes, RenderContext(template), in_loop=False)
        variables = template.global_variables(include_partials=False)
    except LiquidError as error:
        raise _invalid(describe(error)) from None
    except RecursionError:
        raise _invalid("has an expression that is nested too deeply") from None
    return ParsedText(template, BoundTemplate(HTML_ENVIRONMENT, template.nodes), variables)


def describe(error: LiquidError) -> str:
    """Return the library's error in one line, with its place in the text."""
    token = error.token
    if token is None or token.start_index < 0:
        return str(error.message)[:200]
    line = token.source.count("\n", 0, token.start_index) + 1
    return f"line {line}: {str(error.message)[:200]}"


def _invalid(reason: str) -> InvalidField:
    return InvalidField("template", reason, "invalid_template")


def _check_delimiters(source: str) -> None:
    """Refuse texts on which the library's regular expressions would take quadratic time."""
    if len(_RAW_OPENING.findall(source)) > _MOST_RAW_BLOCKS:
        raise _invalid(f"has over {_MOST_RAW_BLOCKS} raw blocks")
    for count, opening in enumerate(_OPENING.finditer(source), 1):
        if count > MOST_TAGS:
            raise _invalid(f"has over {MOST_TAGS:,} tags and outputs")
        start, closing = opening.end(), "}}" if opening[0] == "{{" else "%}"
        end = source.find(closing, start, start + LONGEST_TAG)
        if end < 0 or _LONG_GAP.search(source, start, end):
            line = source.count("\n", 0, start) + 1
            problem = f"no {closing} within {LONGEST_TAG:,} characters"
            raise _invalid(f"line {line}: {opening[0]} has {problem if end < 0 else 'a long gap'}")


def _prepare_nodes(nodes: Iterable[Node], context: RenderContext, in_loop: bool) -> None:
    for node in nodes:
        if isinstance(node, BreakNode | ContinueNode) and not in_loop:
            raise LiquidSyntaxError(f"{node.token.value} is outside a loop", token=node.token)
        for expression in node.expressions():
            _prepare_expression(expression)
        children = list(node.children(context, include_partials=False))
        _prepare_nodes(children, context, in_loop or isinstance(node, ForNode))
        if isinstance(node, ForNode):  # The library's own kind of string is slow to look up.
            node.expression.identifier = "".join(node.expression.identifier)
        if isinstance(node, BlockNode):
            node.__class__ = _TimedBlock  # The library has no hook for the class of a block.


def _prepare_expression(expression: Expression) -> None:
    for child in expression.children():
        _prepare_expression(child)
    if isinstance(expression, FilteredExpression):
        for each in expression.filters or ():
            each.validate_filter_arguments(TEXT_ENVIRONMENT)
    elif isinstance(expression, RangeLiteral):
        expression.start = _RangeEnd(expression.start)
        expression.stop = _RangeEnd(expression.stop)
    elif isinstance(expression, EqExpression | NeExpression) and type(expression.right) is Blank:
        expression.right = _BlankOrNil(expression.right.token)


class _TimedBlock(BlockNode):
    """A block, such as a loop's body, that counts the time used so far whenever it is entered."""

    __slots__ = ()

    def render_to_output(self, context: RenderContext, buffer: TextIO) -> int:
        assert isinstance(context, MessageContext)
        context.budget.tick()
        if self.blank:  # Liquid drops the output of a block that has only whitespace.
            buffer = NullIO()
        written = 0
        for node in self.nodes:
            written += node.render_to_output(context, buffer)
        return written

    render = render_to_output


class _RangeEnd(Expression):
    """One end of `(1..n)`. The library would reverse or search a range before any limit."""

    __slots__ = ("_end",)

    def __init__(self, end: Expression) -> None:
        super().__init__(end.token)
        self._end = end

    def __str__(self) -> str:
        return str(self._end)

    def evaluate(self, context: RenderContext) -> int:
        if abs(end := to_int(self._end.evaluate(context))) > MOST_ITERATIONS:
            raise limit_exceeded(f"has a range that goes past {MOST_ITERATIONS:,}")
        return end

    def children(self) -> list[Expression]:
        return [self._end]


class _BlankOrNil(Blank):
    """`blank`, equal to nil too, so that `{% if note != blank %}` guards a missing variable."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return other is None or super().__eq__(other)
