"""The building blocks of request bodies, and of path and query parameters."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, ValidationError
from msgspec.structs import fields

from pabal.infra import json_documents
from pabal.infra.field_errors import invalid_field, matching

Label = Annotated[
    str,
    Meta(min_length=1, max_length=255),
    matching(r"^[^\x00-\x1f\x7f]*$(?!\n)", "text with no line break or control character"),
]

AwareDatetime = Annotated[datetime, Meta(tz=True)]

Locale = Annotated[
    str,
    Meta(max_length=35),
    matching(r"^[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8})*$(?!\n)", "a language tag such as ko or en-GB"),
]


class Parameter(NamedTuple):
    """A parameter of a path, query or header, as the OpenAPI document describes it."""

    shape: Any
    description: str


Parameters = Mapping[str, Parameter | str]
"""By name. A description alone stands for a parameter that is any text."""


def typed_as(query: type[Struct], descriptions: Mapping[str, str]) -> Parameters:
    """Give parameters the types of the fields that they are decoded into.

    A `cursor` stays text, like the `next` that a caller copies into it.
    """
    shapes = {field.name: field.type for field in fields(query)} | {"cursor": str}
    return {name: Parameter(shapes[name], text) for name, text in descriptions.items()}


def parameter(text: str, field: str, shape: Any = Label) -> Any:
    """Convert text from a path, query or header to `shape`, or raise `InvalidField`."""
    try:
        return json_documents.convert(text, shape, strict=False)
    except ValidationError as error:
        raise invalid_field(error, field) from None


class RequestBody(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base class of request bodies. An unknown field is refused."""
