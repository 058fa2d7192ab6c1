"""`pabal consents`."""

import json
from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from pabal.framework.cli.admin import connected
from pabal.framework.cli.options import ConfigOption, JsonOption, UrlOption
from pabal.framework.cli.output import print_table

app = typer.Typer(help="Read the changes of consent to advertisements.", no_args_is_help=True)

_HEADINGS = ["cursor", "at", "app", "channel", "to", "answer", "source"]


@app.command()
def feed(
    context: typer.Context,
    cursor: Annotated[str, typer.Option(help="Start after the change with this cursor.")] = "0",
    url: UrlOption = None,
    key: Annotated[
        str | None, typer.Option(envvar="PABAL_KEY", help="A key with the scope `users`.")
    ] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print every change of consent, oldest first. With --json, each is one line."""
    is_empty = True
    with connected(context) as remote:
        while True:
            query = urlencode({"cursor": cursor, "limit": 1000})
            page = remote.call("GET", f"/v1/consents/feed?{query}")
            if not page["items"]:
                break
            is_empty, cursor = False, page["next"]
            if as_json:
                typer.echo("\n".join(map(json.dumps, page["items"])))
            else:
                print_table(_HEADINGS, map(_row, page["items"]))
    if is_empty and not as_json:
        typer.echo("There are none.")


def _row(change: dict[str, Any]) -> list[object]:
    whose = " ".join(*change["to"].items()) if change["to"] else "unknown"
    answer = "any time" if change["night"] else "by day" if change["ads"] else "refused"
    return [(change | {"to": whose, "answer": answer})[name] for name in _HEADINGS]
