"""`pabal keys`: manages API keys directly in the database, so no server needs to be running."""

from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption, JsonOption
from pabal.framework.cli.os_user import os_user
from pabal.framework.cli.output import print_table

if TYPE_CHECKING:
    from pabal.infra.sql.database import Database
    from pabal.keys.store import KeyStore

T = TypeVar("T")
app = typer.Typer(help="Manage API keys.", no_args_is_help=True)

_OPTIONS = {"apps": "--app", "test": "--test", "only_to": "--only-to", "countries": "--country"}


class Scope(StrEnum):
    send = "send"
    users = "users"
    read = "read"
    admin = "admin"


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="The caller. Keys of one name share its messages.")],
    scope: Annotated[list[Scope] | None, typer.Option(show_default="send")] = None,
    channel: Annotated[list[str] | None, typer.Option(help="Only this one; repeatable.")] = None,
    lane: Annotated[list[str] | None, typer.Option(help="Only this one; repeatable.")] = None,
    rate: Annotated[float | None, typer.Option(help="Messages a second, at most.")] = None,
    apps: Annotated[
        list[str] | None,
        typer.Option("--app", help="An app that it may use; repeatable.", show_default="default"),
    ] = None,
    all_apps: Annotated[bool, typer.Option("--all-apps", help="It may use every app.")] = False,
    test: Annotated[bool, typer.Option("--test", help="Its messages reach no vendor.")] = False,
    only_to: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="It may reach only this address; repeatable."),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(metavar="AMOUNT", help="The caller's spending ceiling for a calendar month."),
    ] = None,
    country: Annotated[
        list[str] | None, typer.Option(help="Where its texts may go, such as KR; repeatable.")
    ] = None,
    share: Annotated[
        int | None,
        typer.Option(help="The caller's turns for each turn of another.", show_default="1"),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Create a key and print it. Only its hash is stored, so it cannot be shown again."""
    from msgspec.structs import asdict

    from pabal.channels.recipients import RecipientParser
    from pabal.domain.messages import Channel, InvalidField, Lane
    from pabal.keys.requests import MAX_APPS, MAX_ONLY_TO, KeyRequest, limits_of
    from pabal.keys.rules import HIGHEST_RATE, LOWEST_RATE, Budget, KeyName, Rate, Share
    from pabal.settings import load_settings

    if len(apps or ()) > MAX_APPS or len(only_to or ()) > MAX_ONLY_TO:
        fail(f"a key takes up to {MAX_APPS} of --app and {MAX_ONLY_TO} of --only-to")
    request = KeyRequest(
        _validated(name, KeyName, "NAME takes up to 64 letters, digits, spaces and . _ - @"),
        frozenset(each.value for each in scope or [Scope.send]),
        _validated(channel, frozenset[Channel], "--channel takes push, sms, alimtalk or email"),
        _validated(lane, frozenset[Lane], "--lane takes realtime, bulk or ad"),
        _validated(rate, Rate, f"--rate takes {LOWEST_RATE} to {HIGHEST_RATE:,}"),
        apps=frozenset(apps) if apps else None,
        all_apps=all_apps,
        test=test,
        only_to=frozenset(only_to) if only_to else None,
        budget=_validated(budget, Budget, "--budget takes an amount from 0 to 1e15"),
        countries=frozenset(country) if country else None,
        share=_validated(share, Share, "--share takes 1 to 100"),
    )
    try:
        limits = limits_of(request, RecipientParser(load_settings(config)))
    except InvalidField as error:
        fail(f"{_OPTIONS[error.field]}: {error}")

    async def act(keys: "KeyStore", details: dict[str, Any]) -> str:
        details |= asdict(request)
        key, secret = await keys.create(name, request.scopes, limits)
        details["id"] = key.id
        return secret

    typer.echo(_run_audited(config, "create", name, act))


@app.command("list")
def list_keys(config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the keys, revoked and expired ones too."""
    import msgspec

    from pabal.keys.store import KeyStore

    views = [
        key.view() for key in _run_on_database(config, lambda database: KeyStore(database).list())
    ]
    if as_json:
        typer.echo(msgspec.json.encode(views))
    else:
        headings = "id name scopes channels lanes rate created expires revoked"
        headings += " apps test only-to budget countries share"
        print_table(headings.split(), [row.values() for row in msgspec.to_builtins(views)])


@app.command()
def rotate(
    name: Annotated[str, typer.Argument(help="A key's id, or its name if no other has it.")],
    grace: Annotated[
        int | None, typer.Option(help="Seconds that the old key still works.", show_default="a day")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Create and print a key with the same name, scopes and limits; the old one expires."""
    from pabal.keys.rules import DEFAULT_GRACE, LONGEST_GRACE, Grace

    seconds = DEFAULT_GRACE if grace is None else grace
    _validated(seconds, Grace, f"--grace takes 0 to {LONGEST_GRACE:,} seconds")

    async def act(keys: "KeyStore", details: dict[str, Any]) -> str:
        key, secret = await keys.rotate(name, seconds)
        details |= {"grace": seconds, "id": key.id}
        return secret

    typer.echo(_run_audited(config, "rotate", name, act))


@app.command()
def revoke(
    name: Annotated[str, typer.Argument(help="A key's id, or a name for all its keys.")],
    config: ConfigOption = None,
) -> None:
    """Revoke keys. Running processes refuse them within two seconds."""
    from pabal.keys.store import KeyLookupError

    async def act(keys: "KeyStore", _: dict[str, Any]) -> int:
        if count := await keys.revoke(name):
            return count
        raise KeyLookupError("not_found", f"no live key has the name or id {name!r}")

    count = _run_audited(config, "revoke", name, act)
    typer.echo(f"Revoked {count} key{'s' * (count > 1)}.")


def _validated(value: object, shape: Any, rule: str) -> Any:
    """Convert an option's value to the type `shape`, or exit with `rule` as the error message."""
    import msgspec

    try:
        return None if value is None else msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError):
        fail(rule)


def _run_audited(
    config: Path | None,
    verb: str,
    name: str,
    act: "Callable[[KeyStore, dict[str, Any]], Awaitable[T]]",
) -> T:
    """Run a change to the keys, and record it in the audit trail under the OS user's name."""
    from pabal.audit.rules import Actor
    from pabal.audit.store import AuditStore
    from pabal.keys.store import KeyLookupError, KeyStore

    def code_of(error: Exception) -> str:
        return error.code if isinstance(error, KeyLookupError) else "internal_error"

    async def record(database: "Database") -> T:
        actor, target = Actor(os_user(), "cli"), f"pabal keys {verb} {name}"
        async with AuditStore(database).recording(actor, f"{verb}_key", target, code_of) as details:
            return await act(KeyStore(database), details)

    try:
        return _run_on_database(config, record)
    except KeyLookupError as error:
        fail(str(error))


def _run_on_database(config: Path | None, act: "Callable[[Database], Awaitable[T]]") -> T:
    """Open and migrate the configured database, and return the result of `act` on it."""
    import asyncio

    from pabal.framework.backends import open_database
    from pabal.infra.sql import schema
    from pabal.settings import load_settings

    async def run() -> T:
        async with open_database(load_settings(config)) as database:
            await schema.migrate(database)
            return await act(database)

    return asyncio.run(run())
