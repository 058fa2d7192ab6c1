"""How requests name a template and give its variables."""

from typing import Annotated, Any

from msgspec import Meta

from pabal.infra.field_errors import matching

TemplateName = Annotated[
    str,
    Meta(max_length=100),
    matching(r"^\w[\w.-]*$(?!\n)", "a letter, digit or _, then letters, digits and . _ -"),
]

Version = Annotated[int, Meta(ge=1, le=1_000_000_000)]

Variables = Annotated[dict[str, Any], Meta(max_length=1000)]
