"""The `pabal` command. Each command imports what it needs when run, so that all start quickly."""

import gc
from typing import Annotated

import typer

from pabal.cli import (
    campaign,
    consents,
    dead_letters,
    demo,
    doctor,
    holds,
    init,
    keys,
    messages,
    offsets,
    plan,
    routes,
    serve,
    simulator,
)
from pabal.cli.failures import explained

app = typer.Typer(
    help="A message platform on a parallel Kafka consumer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(init.init)
app.command()(serve.serve)
app.command()(serve.migrate)
app.command()(messages.send)
app.command()(messages.status)
app.command()(routes.routes)
app.command()(offsets.offsets)
app.command()(simulator.simulator)
app.command()(doctor.doctor)
app.command()(plan.plan)
app.add_typer(keys.app, name="keys")
app.add_typer(campaign.app, name="campaign")
app.add_typer(consents.app, name="consents")
app.add_typer(holds.app, name="holds")
app.add_typer(dead_letters.app, name="dead-letters")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"pabal {version('pabal')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(50_000, 20, 100)  # Under the defaults, collections are a third of start-up.
    with explained():
        app(prog_name="pabal")
