"""What the groups of admin commands share. Each also does something with no subcommand.

A command declares options that it seems not to use: they are read from its context.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pabal.framework.cli.failures import fail

if TYPE_CHECKING:
    from pabal.framework.cli.remote import Remote

# Not required, or the bare command would ask for it ahead of a subcommand's own.
AdminKeyOption = Annotated[
    str | None, typer.Option("--key", envvar="PABAL_KEY", help="An admin key.")
]


def inherited_option(context: typer.Context, option: str) -> Any:
    """An option that may stand before the subcommand or after it. One that is typed wins."""
    places = [place for place in (context, context.parent) if place and place.params.get(option)]
    typed = [p for p in places if (s := p.get_parameter_source(option)) and s.name == "COMMANDLINE"]
    return next((place.params[option] for place in typed + places), None)


@contextmanager
def connected(context: typer.Context) -> Iterator["Remote"]:
    from pabal.framework.cli.remote import Remote

    url, key, config = (inherited_option(context, option) for option in ("url", "key", "config"))
    if key is None:
        fail("give an admin key in --key or PABAL_KEY")
    with closing(Remote.find(url, key, config and Path(config))) as remote:
        yield remote
