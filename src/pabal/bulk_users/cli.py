"""`pabal users`: imports, exports and lists users through the API."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo, available_timezones

import typer

from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption, JsonOption, KeyOption, UrlOption
from pabal.framework.cli.output import print_records

if TYPE_CHECKING:
    from rich.progress import Progress

    from pabal.framework.cli.remote import Remote

app = typer.Typer(help="Import, export and list users.", no_args_is_help=True)

_BAD_ROWS_SHOWN = 20
_IMPORT = "/v1/users/import"
_RETRY_FOR = 120
FilterOption = Annotated[
    str, typer.Option("--filter", help="""An audience, such as '{"locale": "ko"}'.""")
]


@app.command("import")
def import_users(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="JSON Lines, CSV or xlsx.")
    ],
    key: KeyOption,
    app: str = "default",
    as_of: Annotated[
        str | None, typer.Option(help="When the list was made.", show_default="the file's date")
    ] = None,
    time_zone: Annotated[str | None, typer.Option(help="For times with no offset.")] = None,
    encoding: Annotated[str | None, typer.Option(help="If the file is misread.")] = None,
    sheet: Annotated[str | None, typer.Option(help="Of a workbook with several lists.")] = None,
    bad_rows: Annotated[
        typer.FileBinaryWrite | None, typer.Option(help="Write every bad row's reason, as CSV.")
    ] = None,
    url: UrlOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add or change users, with their devices and consent. It is safe to run again.

    Bad rows are skipped and reported, and make the command exit with 1.
    """
    from pabal.bulk_users.uploader import upload
    from pabal.bulk_users.user_files import ReadOptions, read_items
    from pabal.infra.csv_export import csv_header, csv_rows
    from pabal.infra.spreadsheets.table import BadFile

    if time_zone and time_zone not in available_timezones():
        fail("--time-zone must be a name such as Asia/Seoul")
    if not file.is_file():
        fail("the file is read more than once, so it cannot be a pipe; save it first")
    reading = ReadOptions(
        _known_encoding(encoding), sheet, ZoneInfo(time_zone) if time_zone else None
    )
    saved_at = min(datetime.fromtimestamp(file.stat().st_mtime, UTC), datetime.now(UTC))
    options = {"app": app, "as_of": as_of or saved_at}
    notes: list[str] = []
    shown: list[tuple[int, str]] = []
    imported = bad = 0
    if bad_rows:
        bad_rows.write(csv_header(["row", "reason"]))
    with _connect(url, key, config) as remote, file.open("rb") as source, _progress() as bar:
        task = bar.add_task("Importing", total=None)
        items = read_items(source, reading, notes)
        try:
            for outcome in upload(items, options, lambda b: remote.call("POST", _IMPORT, b)):
                imported, bad = imported + outcome.imported, bad + len(outcome.bad)
                shown += outcome.bad[: _BAD_ROWS_SHOWN - len(shown)]
                if bad_rows:
                    bad_rows.write(csv_rows(outcome.bad))
                bar.update(task, completed=imported + bad)
        except BadFile as fault:
            fail(f"{fault}. Rows before it may have been imported" if notes else str(fault))
    if as_json:
        listed = [{"row": row, "reason": reason} for row, reason in shown]
        typer.echo(json.dumps({"imported": imported, "bad": bad, "bad_rows": listed}))
    else:
        lines = [*notes, f"{imported + bad:,} rows: {imported:,} imported, {bad:,} bad"]
        lines += [f"  row {row}: {reason}" for row, reason in shown]
        if bad > len(shown):
            lines.append(f"  and {bad - len(shown):,} more; --bad-rows FILE lists them all")
        # A cell must not be able to steer the terminal.
        typer.echo("\n".join("".join(filter(str.isprintable, line)) for line in lines))
    if bad:
        raise typer.Exit(1)


@app.command()
def export(
    key: KeyOption,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="CSV if it ends in .csv.")
    ] = None,
    app: str = "default",
    audience: FilterOption = "{}",
    url: UrlOption = None,
    config: ConfigOption = None,
) -> None:
    """Write users as JSON Lines or CSV, in the form that `import` reads. Needs an admin key."""
    from pabal.bulk_users.user_files import as_csv, as_json_lines, csv_start

    is_csv = output is not None and output.suffix.lower() == ".csv"
    with ExitStack() as stack:
        remote = stack.enter_context(_connect(url, key, config))
        target = sys.stdout.buffer
        if output:
            # Only a whole export gets the name, and only its owner may read the tokens in it.
            partial = output.with_name(f"{output.name}.partial")
            partial.touch(mode=0o600)
            stack.callback(partial.unlink, missing_ok=True)
            target = stack.enter_context(partial.open("wb"))
        bar = stack.enter_context(_progress())
        task = bar.add_task("Exporting", total=None)
        target.write(csv_start() if is_csv else b"")
        for records in _pages(remote, "/v1/exports/users", app, audience, 1000):
            target.write(as_csv(records) if is_csv else as_json_lines(records))
            bar.advance(task, len(records))
        target.flush()
        if output:
            partial.replace(output)


@app.command("list")
def list_users(
    key: KeyOption,
    app: str = "default",
    audience: FilterOption = "{}",
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 50,
    url: UrlOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show some of the users who meet a filter."""
    found: list[dict[str, Any]] = []
    with _connect(url, key, config) as remote:
        for page in _pages(remote, "/v1/users", app, audience, limit):
            found += page[: limit - len(found)]
            if len(found) == limit:
                break
    if as_json:
        typer.echo(json.dumps({"items": found}, ensure_ascii=False))
        return
    for user in found:
        user["attributes"] = json.dumps(user["attributes"], ensure_ascii=False)
    print_records(["user", "phone", "email", "locale", "time_zone", "attributes"], found)


def _pages(
    remote: "Remote", path: str, app: str, audience: str, limit: int
) -> Iterator[list[dict[str, Any]]]:
    cursor = ""
    while cursor is not None:
        query = urlencode({"app": app, "filter": audience, "limit": limit, "cursor": cursor})
        page = remote.call("GET", f"{path}?{query}")
        yield page["items"]
        cursor = page["next"]


def _known_encoding(encoding: str | None) -> str | None:
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        fail("--encoding must be a name such as utf-8 or cp949")
    return encoding


def _connect(url: str | None, key: str, config: Path | None) -> "closing[Remote]":
    from pabal.framework.cli.remote import Remote

    return closing(Remote.find(url, key, config, retry_for=_RETRY_FOR))


def _progress() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns = "{task.description}", BarColumn(), "{task.completed:,.0f} rows", TimeElapsedColumn()
    return Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
