"""The `pabal` command. Each command imports what it needs when run, so that all start quickly."""

import typer

from pabal.cli import demo, init, keys, messages, offsets, routes, serve, simulator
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
app.add_typer(keys.app, name="keys")


def main() -> None:
    with explained():
        app(prog_name="pabal")
