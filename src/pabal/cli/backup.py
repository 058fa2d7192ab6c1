"""`pabal backup`, `pabal restore`, `pabal changes` and `pabal move-to-cluster`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pabal.framework.cli.failures import fail
from pabal.framework.cli.options import ConfigOption
from pabal.framework.cli.os_user import os_user

if TYPE_CHECKING:
    from pabal.backup.changes import Change
    from pabal.backup.restore import Restored
    from pabal.holds.rules import Hold
    from pabal.settings import Settings

changes_app = typer.Typer(
    help="Export or apply the changes that a restore must not undo.", no_args_is_help=True
)

_Folder = Annotated[Path, typer.Argument(metavar="FOLDER", help="A new folder.")]


def backup(folder: _Folder, config: ConfigOption = None) -> None:
    """Copy an embedded installation as it is at one moment. It may be running."""
    from pabal.backup.snapshot import back_up
    from pabal.settings import load_settings

    settings = load_settings(config)
    if settings.kafka:
        fail("back up a cluster with PostgreSQL's own tools; see docs/operations/backups.md")
    with _reporting_errors():
        manifest = back_up(settings.data_dir, folder)
    typer.echo(f"Backed up to {folder}, as of {manifest.taken_at:%Y-%m-%dT%H:%M:%SZ}.")


def restore(
    folder: Annotated[
        Path | None,
        typer.Argument(metavar="FOLDER", help="The backup. A cluster needs none."),
    ] = None,
    changes: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Changes since the backup, to apply; repeatable."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Restore a stopped installation, with the bulk and ad lanes held.

    For a cluster, restore PostgreSQL first, and run this before any process starts on it.
    """
    import asyncio

    from pabal.audit.rules import Actor
    from pabal.backup.restore import changes_kept_for, prepare_database, restore_files
    from pabal.framework.backends import open_database
    from pabal.settings import load_settings

    settings, actor = load_settings(config), Actor(os_user(), "cli")
    if settings.kafka and folder:
        fail("a backup's folder is restored with embedded settings; then use move-to-cluster")
    if not (settings.kafka or folder):
        fail("name the folder that `pabal backup` made")

    async def run(given: "list[Change]") -> "list[Hold]":
        if folder:
            restored = await restore_files(folder, settings.data_dir, given, actor)
            _print_restored(restored, timedelta(seconds=changes_kept_for(settings)))
            return restored.holds
        async with open_database(settings) as database:
            return await prepare_database(database, given, actor)

    with _reporting_errors():
        given = _read_files(changes or [])
        holds = asyncio.run(run(given))
    if changes:
        typer.echo(f"Changes applied from --changes: {len(given):,}.")
    typer.echo("What was queued or scheduled may have been sent since, so these lanes are held:")
    for hold in holds:
        typer.echo(f"  {hold.selector.lane}: pabal holds show {hold.id}")
    typer.echo("Start Pabal, and then release or discard each hold.")


@changes_app.command()
def export(
    since: Annotated[
        str, typer.Option(metavar="TIME", help="No later than the backup: 2027-03-01T09:00:00Z.")
    ],
    config: ConfigOption = None,
) -> None:
    """Print the changes that a restore must not undo, such as refusals and erasures."""
    import asyncio

    from pabal.backup.change_store import read_changes
    from pabal.backup.changes import encode_lines
    from pabal.domain.ids import CLOCK_SKEW
    from pabal.framework.backends import open_database

    start, settings = _parse_time(since) - CLOCK_SKEW, _existing_installation(config)

    async def run() -> "list[Change]":
        async with open_database(settings) as database:
            return await read_changes(database, start)

    sys.stdout.buffer.write(encode_lines(asyncio.run(run())))


@changes_app.command()
def apply(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...")], config: ConfigOption = None
) -> None:
    """Apply the lines of `pabal changes export`, or of `pabal consents feed --json`."""
    import asyncio

    from pabal.audit.rules import Actor
    from pabal.audit.store import AuditStore
    from pabal.backup.change_store import apply_changes
    from pabal.framework.backends import open_database

    settings, actor = _existing_installation(config), Actor(os_user(), "cli")

    async def run(changes: "list[Change]") -> None:
        async with (
            open_database(settings) as database,
            AuditStore(database).recording(
                actor, "apply_changes", "pabal changes apply", lambda _: "internal_error"
            ),
        ):
            await apply_changes(database, changes)

    with _reporting_errors():
        changes = _read_files(files)
        asyncio.run(run(changes))
    typer.echo(f"Changes applied: {len(changes):,}.")


def move_to_cluster(
    source: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="FOLDER", show_default="data_dir", help="The embedded files."
        ),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Move a stopped embedded installation's data to the new cluster that the settings name."""
    import asyncio

    from pabal.backup import move
    from pabal.server.platform import migrate
    from pabal.settings import load_settings

    settings = load_settings(config)
    with _reporting_errors():
        moved = asyncio.run(move.move_to_cluster(source or settings.data_dir, settings, migrate))
    typer.echo(f"Rows moved: {sum(moved.rows.values()):,}, in {len(moved.rows)} tables.")
    typer.echo(f"Queued records moved: {moved.queued:,}.")
    typer.echo(f"The embedded files are now in {moved.old_files}. Start Pabal on the cluster.")


def _print_restored(restored: "Restored", remembered: timedelta) -> None:
    typer.echo(f"Restored the backup of {restored.manifest.taken_at:%Y-%m-%dT%H:%M:%SZ}.")
    if restored.replaced:
        typer.echo(f"The files that it replaced are in {restored.replaced}.")
    if restored.recovered is None:
        typer.echo(
            "The changes since the backup could not be read from the old database. Before you"
            " release `ad`, give any that --changes lacked to `pabal changes apply`."
        )
        return
    typer.echo(f"Changes applied from the old database: {restored.recovered:,}.")
    if datetime.now(UTC) - restored.manifest.taken_at > remembered:
        typer.echo(
            f"It may have forgotten erasures and signed-out devices of over {remembered.days} days"
            " ago. Before you start Pabal, give any that --changes lacked to `pabal changes apply`."
        )


def _read_files(paths: list[Path]) -> "list[Change]":
    from pabal.backup.changes import read_files

    changes, unnamed = read_files(paths)
    if unnamed:
        warning = f"Feed items left out, since their recipient is masked or null: {unnamed:,}."
        typer.echo(warning, err=True)
    return changes


def _existing_installation(config: Path | None) -> "Settings":
    """Load the settings. Exit rather than let a wrong `data_dir` get a new, empty database."""
    from pabal.settings import load_settings
    from pabal.settings.model import STORE_FILE

    settings = load_settings(config)
    if not (settings.database or (settings.data_dir / STORE_FILE).exists()):
        fail(f"{settings.data_dir / STORE_FILE} does not exist")
    return settings


def _parse_time(text: str) -> float:
    from datetime import datetime

    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = None
    if not (time and time.tzinfo):
        fail(f"--since: {text!r} is not a time with an offset, such as 2027-03-01T09:00:00Z")
    return time.timestamp()


@contextmanager
def _reporting_errors() -> Iterator[None]:
    import sqlite3

    from pabal.backup.files import BackupError
    from pabal.log.interface import RecordRefused

    try:
        yield
    except (BackupError, RecordRefused) as error:
        fail(str(error))
    except sqlite3.Error as error:
        fail(f"a file cannot be read or written: {error}")
