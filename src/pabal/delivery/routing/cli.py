"""`pabal routes`."""

import json
from contextlib import closing
from enum import StrEnum
from typing import Annotated, Any

import typer

from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import (
    ConfigOption,
    JsonOption,
    KeyOption,
    UrlOption,
    name_and_value,
)
from pabal.framework.cli.output import print_table


class Channel(StrEnum):
    sms = "sms"
    alimtalk = "alimtalk"
    email = "email"


def routes(
    key: KeyOption,
    channel: Annotated[Channel | None, typer.Argument(show_default="all")] = None,
    weights: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PROVIDER=WEIGHT]...", help="Those not named keep their weight."),
    ] = None,
    carrier: Annotated[str | None, typer.Option(help="Only for skt, kt or lgu numbers.")] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Go back to the settings file.")] = False,
    url: UrlOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show or set how a channel's traffic is shared among its vendors."""
    from pabal.framework.cli.remote import Remote

    if reset and (weights or carrier or not channel):
        fail("--reset takes a channel and nothing else")
    with closing(Remote.find(url, key, config)) as remote:
        path = f"/v1/routes/{channel}" if channel else "/v1/routes"
        answer = remote.call("DELETE" if reset else "GET", path)
        if weights:
            answer = remote.call("PUT", path, _changed(answer, carrier, weights))
    if as_json:
        typer.echo(json.dumps(answer))
    else:
        rows = [row for route in answer.get("items", [answer]) for row in _rows(route)]
        print_table(["channel", "provider", "weight", "by carrier", "avoided for", "set by"], rows)


def _changed(route: dict[str, Any], carrier: str | None, given: list[str]) -> dict[str, Any]:
    weights, carriers = route["weights"], route["carriers"]
    table = carriers.setdefault(carrier, dict(weights)) if carrier else weights
    for provider, weight in map(name_and_value, given):
        if not weight.isdecimal():
            fail(f"{provider}: a weight is a whole number, not {weight!r}")
        table[provider] = int(weight)
    return {"weights": weights, "carriers": carriers, "version": route["version"]}


def _rows(route: dict[str, Any]) -> list[list[object]]:
    latest: dict[str, Any] = next(iter(route["changes"]), {})
    is_remote = latest.get("weights")
    source = "{changed_by} at {changed_at}".format_map(latest) if is_remote else "the settings file"
    return [
        [
            route["channel"],
            provider,
            weight,
            [f"{name}={table.get(provider, 0)}" for name, table in route["carriers"].items()],
            [path["carrier"] for path in route["avoided"] if path["provider"] == provider],
            source,
        ]
        for provider, weight in route["weights"].items()
    ]
