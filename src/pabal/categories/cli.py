"""`pabal categories`."""

import json
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import typer

from pabal.framework.cli.admin import AdminKeyOption, connected, inherited_option
from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption, JsonOption, UrlOption
from pabal.framework.cli.output import print_table

app = typer.Typer(help="List, set and delete an app's categories of messages.")

AppOption = Annotated[str | None, typer.Option("--app", show_default="default")]


@app.callback(invoke_without_command=True)
@app.command("list")
def list_categories(
    context: typer.Context,
    app: AppOption = None,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List an app's categories."""
    if context.invoked_subcommand is None:
        _show(context, _call(context, "GET"))


@app.command()
def put(
    context: typer.Context,
    name: str,
    optional: Annotated[bool, typer.Option("--optional", help="Users may turn it off.")] = False,
    count: Annotated[int | None, typer.Option(help="The most messages to one recipient.")] = None,
    per: Annotated[int | None, typer.Option(metavar="SECONDS", help="The window.")] = None,
    digest: Annotated[
        int | None, typer.Option(metavar="SECONDS", help="Send one digest for each such window.")
    ] = None,
    app: AppOption = None,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a category, or replace it whole."""
    if (count is None) != (per is None):
        fail("give --count and --per together")
    limit = None if count is None else {"count": count, "per": per}
    window = None if digest is None else {"window": digest}
    _show(
        context,
        _call(context, "PUT", name, {"optional": optional, "limit": limit, "digest": window}),
    )


@app.command()
def delete(
    context: typer.Context,
    name: str,
    app: AppOption = None,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
) -> None:
    """Delete a category. Messages that name it are then refused."""
    _call(context, "DELETE", name)


def _call(context: typer.Context, method: str, name: str | None = None, body: Any = None) -> Any:
    path = "/v1/categories" if name is None else f"/v1/categories/{quote(name, safe='')}"
    query = urlencode({"app": inherited_option(context, "app") or "default"})
    with connected(context) as remote:
        return remote.call(method, f"{path}?{query}", body)


def _show(context: typer.Context, answer: dict[str, Any]) -> None:
    if inherited_option(context, "as_json"):
        typer.echo(json.dumps(answer))
    elif categories := answer.get("items", [answer]):
        print_table(["app", "name", "optional", "limit", "digest"], map(_cells, categories))
    else:
        typer.echo("There are none.")


def _cells(category: dict[str, Any]) -> list[str | None]:
    limit = category["limit"] and "{count} per {per} s".format_map(category["limit"])
    digest = category["digest"] and "{window} s".format_map(category["digest"])
    return [
        category["app"],
        category["name"],
        "yes" if category["optional"] else "no",
        limit,
        digest,
    ]
