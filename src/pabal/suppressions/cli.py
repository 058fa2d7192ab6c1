"""`pabal suppressions`."""

import json
from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from pabal.framework.cli.admin import AdminKeyOption, connected, inherited_option
from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption, JsonOption, UrlOption
from pabal.framework.cli.output import print_table

app = typer.Typer(help="List, add and remove the email addresses that get no more mail.")

_PATH = "/v1/suppressions"
_COLUMNS = ["email", "app", "reason", "code", "source", "created_at"]
AppOption = Annotated[str | None, typer.Option("--app", show_default="every app")]


@app.callback(invoke_without_command=True)
@app.command("list")
def list_suppressions(
    context: typer.Context,
    email: Annotated[str | None, typer.Option(help="Only this address.")] = None,
    app: AppOption = None,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the suppressed addresses, newest first."""
    if context.invoked_subcommand is None:
        _show(context, _entries(context, inherited_option(context, "email")))


@app.command()
def add(
    context: typer.Context,
    email: str,
    app: AppOption = None,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stop email to an address."""
    with connected(context) as remote:
        entry = remote.call(
            "POST", _PATH, {"email": email, "app": inherited_option(context, "app")}
        )
    _show(context, [entry])


@app.command()
def remove(
    context: typer.Context,
    email: str,
    app: AppOption = None,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
) -> None:
    """Let an address get email again. With --app, remove only that app's own entry."""
    if not email:
        fail("give an email address")
    only = inherited_option(context, "app")
    entries = [each for each in _entries(context, email) if not only or each["app"] == only]
    if not entries:
        fail(f"{only} has no entry of its own for it" if only else "it is not suppressed")
    with connected(context) as remote:
        for entry in entries:
            remote.call("DELETE", f"{_PATH}/{entry['id']}")


def _entries(context: typer.Context, email: str | None) -> list[dict[str, Any]]:
    query = {"email": email or "", "app": inherited_option(context, "app") or "", "limit": 1000}
    entries, cursor = [], ""
    with connected(context) as remote:
        while cursor is not None:
            page = remote.call("GET", f"{_PATH}?{urlencode(query | {'cursor': cursor})}")
            entries += page["items"]
            cursor = page["next"]
    return entries


def _show(context: typer.Context, entries: list[dict[str, Any]]) -> None:
    if inherited_option(context, "as_json"):
        typer.echo(json.dumps({"items": entries}))
    elif entries:
        shown = (
            e | {"email": e["email"] or "(erased)", "app": e["app"] or "(all)"} for e in entries
        )
        print_table(_COLUMNS, ([entry[column] for column in _COLUMNS] for entry in shown))
    else:
        typer.echo("There are none.")
