"""How requests name a category."""

from typing import Annotated

from msgspec import Meta

from pabal.infra.field_errors import matching

CategoryName = Annotated[
    str,
    Meta(max_length=100),
    matching(r"^\w[\w.-]*$(?!\n)", "a letter, digit or _, then letters, digits and . _ -"),
]
