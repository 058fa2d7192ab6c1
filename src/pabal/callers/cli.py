"""`pabal callers`."""

import json
from typing import Annotated
from urllib.parse import quote

import typer

from pabal.framework.cli.admin import AdminKeyOption, connected, inherited_option
from pabal.framework.cli.options import ConfigOption, JsonOption, UrlOption
from pabal.framework.cli.output import print_records

app = typer.Typer(help="Show each caller's backlog and latency; give one a larger share.")

_OF_A_LANE = ["lane", "backlog", "oldest_age", "sent", "p50", "p99"]


@app.callback(invoke_without_command=True)
@app.command("list")
def list_callers(
    context: typer.Context,
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the callers, largest backlog first. Times are in seconds."""
    if context.invoked_subcommand is not None:
        return
    with connected(context) as remote:
        answer = remote.call("GET", "/v1/callers")
    if inherited_option(context, "as_json"):
        typer.echo(json.dumps(answer))
    else:
        idle = [dict.fromkeys(_OF_A_LANE)]
        rows = [caller | lane for caller in answer["items"] for lane in caller["lanes"] or idle]
        print_records(["name", "share", *_OF_A_LANE], rows)


@app.command("share")
def set_share(
    context: typer.Context,
    caller: Annotated[str, typer.Argument(help="The name of its keys.")],
    share: Annotated[int, typer.Argument(help="From 1, which is the default, to 100.")],
    url: UrlOption = None,
    key: AdminKeyOption = None,
    config: ConfigOption = None,
) -> None:
    """Give a caller so many turns for each turn of an ordinary caller."""
    with connected(context) as remote:
        remote.call("PUT", f"/v1/callers/{quote(caller, safe='')}/share", {"share": share})
    typer.echo(f"The share of {caller} is now {share}.")
