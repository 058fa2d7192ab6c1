"""Copies an embedded installation's files as they were at one moment, while it runs.

Work passes between the files in both directions: a scheduled message goes from the log to the
database and back. Copies from different moments could therefore both lack it, whichever was taken
first. So the files are read as of one moment, which is the state that a crash would have left.
"""

import hashlib
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal

import msgspec

from pabal.backup.files import FILES, BackupError, connect, flush, require_sound
from pabal.log.sqlite import create_private
from pabal.settings.model import LOG_FILE, STATE_FILE, STORE_FILE

MANIFEST = "backup.json"

_TIME_TO_LOCK = {STORE_FILE: 60.0, STATE_FILE: 2.0}
"""Seconds. The second is short, since the database's writers wait meanwhile."""


class Manifest(msgspec.Struct, frozen=True):
    """What a backup says about itself. This is a stored format."""

    format: Literal[1]
    release: str
    taken_at: datetime
    sha256: dict[str, str]


def back_up(data_dir: Path, destination: Path) -> Manifest:
    """Make a backup in a new folder, which appears only once it is whole, checked and on disk."""
    if missing := [name for name in FILES if not (data_dir / name).exists()]:
        raise BackupError(f"{data_dir / missing[0]} does not exist; has `pabal serve` run there?")
    if destination.exists():
        raise BackupError(f"{destination} exists already; name a new folder")
    destination.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(mkdtemp(prefix=f".{destination.name}-", dir=destination.parent))
    try:
        taken_at = _copy_files(data_dir, draft)
        require_sound(draft)
        checksums = {name: _sha256(draft / name) for name in FILES}
        manifest = Manifest(1, version("pabal"), taken_at, checksums)
        (draft / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))
        flush(*draft.iterdir(), draft)
        draft.rename(destination)
        flush(destination.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return manifest


def unpack(backup: Path, folder: Path) -> Manifest:
    """Copy a backup's files into a folder. Raises `BackupError` if one is not as it was made."""
    try:
        manifest = msgspec.json.decode((backup / MANIFEST).read_bytes(), type=Manifest)
    except (FileNotFoundError, NotADirectoryError):
        raise BackupError(
            f"{backup} was not made by `pabal backup`: it has no {MANIFEST}"
        ) from None
    except msgspec.DecodeError as error:
        raise BackupError(f"{backup / MANIFEST} cannot be read: {error}") from None
    for name in FILES:
        create_private(folder / name)
        shutil.copyfile(backup / name, folder / name)
        if _sha256(folder / name) != manifest.sha256.get(name):
            raise BackupError(f"{backup / name} has changed since the backup; use another backup")
    return manifest


def _copy_files(data_dir: Path, folder: Path) -> datetime:
    with ExitStack() as stack:
        sources = {name: stack.enter_context(connect(data_dir / name)) for name in FILES}
        # Two files stand still while all three readers begin. The log need not, so intake goes on.
        with _without_writers(data_dir / STORE_FILE), _without_writers(data_dir / STATE_FILE):
            for name in LOG_FILE, STATE_FILE, STORE_FILE:
                sources[name].execute("BEGIN")
                sources[name].execute("SELECT count(*) FROM sqlite_master").fetchall()
            taken_at = datetime.now(UTC)
        for name, source in sources.items():
            create_private(folder / name)
            with closing(source), connect(folder / name, "rw") as copy:
                source.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")  # So that it needs no side files.
    return taken_at


@contextmanager
def _without_writers(path: Path) -> Iterator[None]:
    """Hold a file's write lock. SQLite's own waiting asks too seldom to get it on a busy file."""
    deadline = time.monotonic() + _TIME_TO_LOCK[path.name]
    with connect(path, "rw", timeout=0) as connection:
        while not connection.in_transaction:
            try:
                connection.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    raise
                if time.monotonic() > deadline:
                    raise BackupError(f"{path} is too busy to be copied; try again") from None
                time.sleep(0.0002)
        try:
            yield
        finally:
            connection.rollback()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
