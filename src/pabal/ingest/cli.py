"""`pabal ingest`: manages the callers' request topics directly, so no server needs to run."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption, JsonOption
from pabal.framework.cli.output import print_table

if TYPE_CHECKING:
    from pabal.settings import Settings

app = typer.Typer(help="Manage the Kafka topics that callers send through.", no_args_is_help=True)


@app.command()
def add(
    caller: Annotated[str, typer.Argument(help="The name of the caller's API key.")],
    config: ConfigOption = None,
) -> None:
    """Create a caller's request topic and print its name. Running servers find it in seconds."""
    import asyncio

    if not re.fullmatch(r"[A-Za-z0-9._-]+", caller):
        fail("a topic's name takes only A-Z, a-z, 0-9 and . _ - so give the caller such a name")
    try:
        typer.echo(asyncio.run(_create(_settings(config), caller)))
    except ValueError as refusal:
        fail(str(refusal))
    typer.echo(
        f"Whoever may write to it sends as {caller}. Limit that with Kafka's ACLs.", err=True
    )


@app.command("list")
def list_topics(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the request topics, with the key whose limits apply to each and its backlog."""
    import asyncio

    from msgspec import json

    from pabal.ingest.overview import request_topics

    found = asyncio.run(request_topics(_settings(config)))
    if as_json:
        typer.echo(json.encode(found))
    elif found:
        rows = [[each.caller, each.topic, each.key or "none", each.backlog] for each in found]
        print_table(["caller", "topic", "key", "backlog"], rows)
    else:
        typer.echo("There are none. `pabal ingest add CALLER` creates one.")


def _settings(config: Path | None) -> "Settings":
    from pabal.settings import load_settings

    settings = load_settings(config)
    if not settings.kafka:
        fail("request topics need [kafka]: no other program can write to the embedded log")
    return settings


async def _create(settings: "Settings", caller: str) -> str:
    import time

    from pabal.framework.backends import open_backends
    from pabal.framework.topics import Topics
    from pabal.infra.sql import schema
    from pabal.keys.store import KeyStore, sending_keys
    from pabal.log import Topic

    name = Topics(settings.topics.prefix).requests(caller)
    async with open_backends(settings) as backends:
        await schema.migrate(backends.database)
        if caller not in sending_keys(await KeyStore(backends.database).list(), time.time()):
            raise ValueError(
                f"{caller} has no live key that may send: `pabal keys create {caller}`"
            )
        await backends.log.create_topics([Topic(name, settings.topics.retention)])
    return name
