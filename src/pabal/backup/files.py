"""The three files of an embedded installation: opening them, finding damage, setting them aside."""

import os
import pickle
import sqlite3
import time
from contextlib import AbstractAsyncContextManager, closing
from pathlib import Path
from tempfile import mkdtemp

from pabal.framework.backends import open_database
from pabal.infra.sql.database import Database
from pabal.log.embedded import tables
from pabal.settings import Settings
from pabal.settings.model import LOG_FILE, STATE_FILE, STORE_FILE

FILES = STORE_FILE, STATE_FILE, LOG_FILE
"""The log comes last, so that where it is in place, the holds and the dedup markers are too."""

_SIDE_FILES = "-wal", "-shm", "-journal"
_RECORDS_AT_ONCE, _BYTES_AT_ONCE = 10_000, 16 << 20


class BackupError(Exception):
    """A backup, restore or move cannot go on. The text says why, and what to do."""


def connect(path: Path, mode: str = "ro", timeout: float = 5) -> closing[sqlite3.Connection]:
    """Open an existing file, for a `with` block. Any one thread at a time may use it."""
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    return closing(
        sqlite3.connect(uri, timeout, isolation_level=None, check_same_thread=False, uri=True)
    )


def open_store(folder: Path) -> AbstractAsyncContextManager[Database]:
    """Open the database in a folder."""
    return open_database(Settings(data_dir=folder))


def damage_in(folder: Path) -> list[str]:
    """Read the files whole, and describe each that is damaged or missing. They may be in use.

    A database alone is sound: `pabal keys` makes one before the first start.
    """
    expected = FILES if (folder / LOG_FILE).exists() else [STORE_FILE]
    problems = {name: _damage_in_file(folder / name) for name in expected}
    return [f"{name}: {problem}" for name, problem in problems.items() if problem]


def require_sound(folder: Path) -> None:
    """Raise `BackupError` if any of the folder's files is damaged."""
    if problems := damage_in(folder):
        raise BackupError(f"the data is damaged: {'; '.join(problems)}")


def set_aside(folder: Path, label: str) -> Path | None:
    """Move the files into a new folder inside their own, and return it. None if there are none."""
    paths = [folder / f"{name}{side}" for name in reversed(FILES) for side in ("", *_SIDE_FILES)]
    if not (present := [path for path in paths if path.exists()]):
        return None
    aside = Path(mkdtemp(prefix=f"{label}-{time.strftime('%Y%m%d-%H%M%S')}-", dir=folder))
    for path in present:
        path.rename(aside / path.name)
    flush(aside, folder)
    return aside


def flush(*paths: Path) -> None:
    """Wait until these files and folders are on disk. SQLite must not have them open."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _damage_in_file(path: Path) -> str | None:
    if not path.exists():
        return "it is missing"
    try:
        with connect(path) as connection:
            connection.execute("BEGIN")
            if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                return "it is empty"
            for (finding,) in connection.execute("PRAGMA integrity_check(5)"):
                # SQLite 3.44 cannot check an FTS5 index without writing, and lists that as damage.
                if finding != "ok" and "readonly database" not in finding:
                    return str(finding.splitlines()[-1])
            if path.name == LOG_FILE:
                _read_every_record(connection)
    except sqlite3.Error as error:
        return str(error)
    except (pickle.UnpicklingError, EOFError, ValueError, TypeError, AttributeError, LookupError):
        return "it holds records that cannot be read"
    return None


def _read_every_record(log: sqlite3.Connection) -> None:
    """Decode the log's records, whose bytes SQLite's own check does not look at."""
    for topic in tables.end_offsets(log):
        position = 0
        while records := tables.read(log, topic, position, _RECORDS_AT_ONCE, _BYTES_AT_ONCE):
            position = records[-1].offset() + 1
