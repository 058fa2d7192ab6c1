"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", show_default="pabal.toml", help="The settings file."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
UrlOption = Annotated[
    str | None,
    typer.Option(
        "--url", envvar="PABAL_URL", show_default="from `listen`", help="The platform's address."
    ),
]
KeyOption = Annotated[str, typer.Option("--key", envvar="PABAL_KEY", help="An API key.")]
IdArgument = Annotated[str, typer.Argument(metavar="ID")]
PairsOption = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE")]
FallbackOption = Annotated[list[str] | None, typer.Option(metavar="CHANNEL")]
TtlOption = Annotated[int | None, typer.Option(metavar="SECONDS")]
SendAtOption = Annotated[str | None, typer.Option(help="Such as 2027-03-01T09:00:00+09:00.")]


def name_and_value(text: str) -> tuple[str, str]:
    """Split an option's `NAME=VALUE` text at the first equals sign."""
    name, equals, value = text.partition("=")
    if not equals:
        raise typer.BadParameter(f"expected NAME=VALUE, not {text!r}")
    return name, value
