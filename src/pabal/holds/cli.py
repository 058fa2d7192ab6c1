"""`pabal holds`."""

import json
from typing import Any
from urllib.parse import quote

import typer

from pabal.framework.cli.admin import AdminKeyOption, connected, inherited_option
from pabal.framework.cli.options import ConfigOption, IdArgument, JsonOption, UrlOption
from pabal.framework.cli.output import print_records

app = typer.Typer(help="List holds; stop messages, then release or discard them.")


@app.command()
def place(
    context: typer.Context,
    template: str | None = None,
    caller: str | None = None,
    campaign: str | None = None,
    lane: str | None = None,
    note: str | None = None,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Hold the new, queued and retrying messages that meet every condition given."""
    body = {"template": template, "caller": caller, "campaign": campaign, "lane": lane}
    _show(context, "POST", "", body | {"note": note})


@app.callback(invoke_without_command=True)
@app.command("list")
def list_holds(
    context: typer.Context,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the holds, newest first."""
    if context.invoked_subcommand is None:
        _show(context, "GET", "")


def _add_command_on_one(name: str, method: str, suffix: str, purpose: str) -> None:
    @app.command(name, help=purpose)
    def command(
        context: typer.Context,
        hold: IdArgument,
        url: UrlOption = None,
        key: AdminKeyOption = None,
        config: ConfigOption = None,
        as_json: JsonOption = False,
    ) -> None:
        _show(context, method, f"/{quote(hold, safe='')}{suffix}")


_add_command_on_one("show", "GET", "", "Count what a hold has caught, and what got out.")
_add_command_on_one("release", "POST", "/release", "Send what a hold has caught, unless expired.")
_add_command_on_one("discard", "POST", "/discard", "Cancel all its messages accepted until now.")


def _show(context: typer.Context, method: str, path: str, body: Any = None) -> None:
    with connected(context) as remote:
        answer = remote.call(method, f"/v1/holds{path}", body)
    if inherited_option(context, "as_json"):
        typer.echo(json.dumps(answer))
    elif holds := answer.get("items", [answer]):
        holds = [hold | _figures(hold.pop("impact", None)) for hold in holds]
        columns = [name for name in holds[0] if any(hold[name] is not None for hold in holds)]
        print_records(columns, holds)
    else:
        typer.echo("There are none.")


def _figures(impact: dict[str, Any] | None) -> dict[str, Any]:
    """Return a hold's impact as table cells. A lower bound ends in a plus sign."""
    counts = ("held", "also_held", "scheduled")
    if impact is None:
        return dict.fromkeys((*counts, "campaigns"))
    cells = {name: f"{impact[name]}{'' if impact['complete'] else '+'}" for name in counts}
    campaigns = ["{id} ({unqueued} unqueued)".format_map(each) for each in impact["campaigns"]]
    return cells | {"campaigns": campaigns or None}
