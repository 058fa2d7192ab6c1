"""Connects the admin commands (holds, dead letters, consents) to a running platform.

These command groups also run without a subcommand, so their options may come before the subcommand
or after it. They are read from the context, which is why a command declares options that it does
not appear to use.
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
    """Return an option's value, whether it was given before the subcommand or after it.

    A value typed on the command line wins over one from the environment.
    """
    places = [place for place in (context, context.parent) if place and place.params.get(option)]
    typed = [p for p in places if (s := p.get_parameter_source(option)) and s.name == "COMMANDLINE"]
    return next((place.params[option] for place in typed + places), None)


@contextmanager
def connected(context: typer.Context) -> Iterator["Remote"]:
    """Open a client from the command's --url, --key and --config options.

    Exit if there is no key.
    """
    from pabal.framework.cli.remote import Remote

    url, key, config = (inherited_option(context, option) for option in ("url", "key", "config"))
    if key is None:
        fail("give an admin key in --key or PABAL_KEY")
    with closing(Remote.find(url, key, config and Path(config))) as remote:
        yield remote
