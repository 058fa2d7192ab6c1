"""An error as the API reports it, in a response or in a dead letter."""

from typing import Annotated

from msgspec import Meta, Struct


class ProblemBody(Struct, omit_defaults=True):
    """An error, as in RFC 9457."""

    title: str
    status: int
    code: Annotated[str, Meta(description="Stable, for programs.")]
    detail: str
    field: Annotated[str, Meta(description="The field at fault.")] | None = None
