"""`pabal keys`: straight on the store, so before the first `serve` or beside a running one."""

import json
import re
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from pabal.cli.failures import fail
from pabal.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption
from pabal.cli.output import print_table

if TYPE_CHECKING:
    from pabal.store import Store

T = TypeVar("T")
app = typer.Typer(help="Manage API keys.", no_args_is_help=True)


class Scope(StrEnum):
    send = "send"
    users = "users"
    admin = "admin"


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="The caller. Keys of one name share its messages.")],
    scope: Annotated[list[Scope] | None, typer.Option(show_default="send")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Make a key and print it. Only its hash is stored, so it cannot be shown again."""
    if not re.fullmatch(r"\w[\w.@ -]{0,63}", name):
        fail("NAME takes up to 64 letters, digits, spaces and . _ - @")
    scopes = [str(scope) for scope in scope or [Scope.send]]
    _, secret = _on_store(config, lambda store: store.keys.create(name, scopes))
    typer.echo(secret)


@app.command("list")
def list_keys(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """List the keys, revoked ones too."""
    rows = [
        {
            "id": key.id,
            "name": key.name,
            "scopes": sorted(key.scopes),
            "created_at": _moment(key.created_at),
            "revoked_at": key.revoked_at and _moment(key.revoked_at),
        }
        for key in _on_store(config, lambda store: store.keys.list())
    ]
    if as_json:
        typer.echo(json.dumps(rows))
    else:
        print_table(["id", "name", "scopes", "created", "revoked"], [row.values() for row in rows])


@app.command()
def revoke(
    name: Annotated[str, typer.Argument(help="A key's id, or a name for all its keys.")],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Revoke keys. Running processes refuse them within two seconds."""
    count = _on_store(config, lambda store: store.keys.revoke(name))
    if not count:
        fail(f"no live key has the name or id {name!r}")
    typer.echo(f"Revoked {count} key{'s' * (count > 1)}.")


def _on_store(config: Path | None, act: "Callable[[Store], Awaitable[T]]") -> T:
    import asyncio

    from pabal.backends import open_store
    from pabal.settings import load_settings

    async def run() -> T:
        async with open_store(load_settings(config)) as store:
            await store.migrate()
            return await act(store)

    return asyncio.run(run())


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
