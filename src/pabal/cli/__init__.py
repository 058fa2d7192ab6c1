"""The `pabal` command. Each command imports what it needs when run, so that all start quickly."""

import gc
from typing import Annotated

import typer

from pabal.bulk_users import cli as users
from pabal.callers import cli as callers
from pabal.campaigns import cli as campaigns
from pabal.categories import cli as categories
from pabal.cli import (
    backup,
    demo,
    doctor,
    init,
    kafka_setup,
    offsets,
    plan,
    serve,
    simulator,
    vapid_keys,
)
from pabal.cli.errors import exit_on_expected_errors
from pabal.consent import cli as consents
from pabal.dead_letters import cli as dead_letters
from pabal.delivery.intake import cli as messages
from pabal.delivery.routing import cli as routes
from pabal.holds import cli as holds
from pabal.ingest import cli as ingest
from pabal.keys import cli as keys
from pabal.suppressions import cli as suppressions
from pabal.usage import cli as usage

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
app.command()(kafka_setup.kafka_setup)
app.command()(messages.send)
app.command()(messages.status)
app.command()(routes.routes)
app.command()(usage.usage)
app.command()(usage.budget)
app.command()(offsets.offsets)
app.command()(simulator.simulator)
app.command()(doctor.doctor)
app.command()(backup.backup)
app.command()(backup.restore)
app.command()(backup.move_to_cluster)
app.command()(plan.plan)
app.command()(vapid_keys.vapid_keys)
app.add_typer(keys.app, name="keys")
app.add_typer(ingest.app, name="ingest")
app.add_typer(campaigns.app, name="campaign")
app.add_typer(users.app, name="users")
app.add_typer(categories.app, name="categories")
app.add_typer(consents.app, name="consents")
app.add_typer(suppressions.app, name="suppressions")
app.add_typer(callers.app, name="callers")
app.add_typer(backup.changes_app, name="changes")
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
    with exit_on_expected_errors():
        app(prog_name="pabal")
