"""`pabal holds`."""

import json
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from pabal.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, KeyOption, UrlOption
from pabal.cli.output import print_table

app = typer.Typer(help="Stop messages, then release or discard them.", no_args_is_help=True)
HoldId = Annotated[str, typer.Argument(metavar="ID")]


@app.command()
def place(
    key: KeyOption,
    template: str | None = None,
    caller: str | None = None,
    campaign: str | None = None,
    lane: str | None = None,
    note: str | None = None,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Hold the new, queued and retrying messages that meet every condition given."""
    body = {"template": template, "caller": caller, "campaign": campaign, "lane": lane}
    _show(url, key, config, as_json, "POST", "", body | {"note": note})


@app.command("list")
def list_holds(
    key: KeyOption,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """List the holds, newest first."""
    _show(url, key, config, as_json, "GET", "")


def _add_command_on_one(name: str, method: str, suffix: str, purpose: str) -> None:
    @app.command(name, help=purpose)
    def command(
        hold: HoldId,
        key: KeyOption,
        url: UrlOption = None,
        config: ConfigOption = DEFAULT_CONFIG,
        as_json: JsonOption = False,
    ) -> None:
        _show(url, key, config, as_json, method, f"/{quote(hold, safe='')}{suffix}")


_add_command_on_one("show", "GET", "", "Count what a hold has caught, and what got out.")
_add_command_on_one("release", "POST", "/release", "Send what a hold has caught, unless expired.")
_add_command_on_one("discard", "POST", "/discard", "Cancel all its messages accepted until now.")


def _show(
    url: str | None,
    key: str,
    config: Path | None,
    as_json: bool,
    method: str,
    path: str,
    body: Any = None,
) -> None:
    from pabal.cli.remote import Remote

    with closing(Remote.find(url, key, config)) as remote:
        answer = remote.call(method, f"/v1/holds{path}", body)
    if as_json:
        typer.echo(json.dumps(answer))
        return
    holds = answer.get("items", [answer])
    columns = [
        name for name in (holds[0] if holds else ["id"]) if any(h[name] is not None for h in holds)
    ]
    print_table(
        [name.replace("_", " ") for name in columns], [[h[c] for c in columns] for h in holds]
    )
