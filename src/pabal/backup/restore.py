"""Restores an installation so that it starts with `bulk` and `ad` held, and with later changes."""

import shutil
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from pabal.audit.rules import Actor
from pabal.audit.store import record_done
from pabal.backup import snapshot
from pabal.backup.change_store import apply_changes, read_changes
from pabal.backup.changes import Change
from pabal.backup.files import FILES, connect, flush, open_store, set_aside
from pabal.consent import feed
from pabal.consent.tables import unsubscribe_keys
from pabal.domain.ids import CLOCK_SKEW
from pabal.domain.messages import Lane
from pabal.holds.rules import Hold, Selector
from pabal.holds.store import HoldStore
from pabal.infra.sql import schema
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.database import Database, Workload
from pabal.log.embedded.log import lock_log
from pabal.settings.model import LOG_FILE, STORE_FILE, Settings
from pabal.users.lost_addresses import KEEP_DEVICES_FOR

_HELD_LANES: tuple[Lane, ...] = "bulk", "ad"


class Restored(NamedTuple):
    manifest: snapshot.Manifest
    holds: list[Hold]
    replaced: Path | None
    """The folder that has the files which were there before."""
    recovered: int | None
    """The number of changes read from those files, or None if they could not be read."""


async def restore_files(
    backup: Path, data_dir: Path, changes: Sequence[Change], actor: Actor
) -> Restored:
    """Replace a stopped installation's files. Until all is ready, they are left as they are."""
    with lock_log(data_dir / LOG_FILE):
        draft = Path(mkdtemp(prefix=".restoring-", dir=data_dir))
        try:
            manifest = snapshot.unpack(backup, draft)
            since = manifest.taken_at.timestamp() - CLOCK_SKEW
            recovered = await _recover_changes(data_dir / STORE_FILE, draft / STORE_FILE, since)
            async with open_store(draft) as database:
                holds = await prepare_database(database, [*changes, *(recovered or ())], actor)
            with connect(draft / STORE_FILE, "rw") as store:
                store.execute("PRAGMA journal_mode = DELETE")  # So that one file has it all.
            flush(*(draft / name for name in FILES))
            replaced = set_aside(data_dir, "replaced")
            for name in FILES:
                (draft / name).rename(data_dir / name)
            flush(data_dir)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return Restored(manifest, holds, replaced, None if recovered is None else len(recovered))


async def prepare_database(
    database: Database, changes: Sequence[Change], actor: Actor
) -> list[Hold]:
    """Make a restored database safe to start on, and return the holds that were placed."""
    await schema.migrate(database)
    now, store = time.time(), HoldStore(database)
    holds = [
        await store.place(Selector(lane=lane), "restored from a backup", actor.name, now)
        for lane in _HELD_LANES
    ]
    # Readers hold cursors from after the backup, and would miss entries that reused them.
    await database.run(Workload.CHANGES, partial(feed.skip_to, int(now * 1e6)))
    await apply_changes(database, changes)
    await database.run(
        Workload.CHANGES, lambda c: record_done(c, actor, "restore", "pabal restore", {})
    )
    return holds


def changes_kept_for(settings: Settings) -> float:
    """Return the seconds for which a database remembers every kind of change."""
    return min(KEEP_DEVICES_FOR, settings.erasures_kept_for)


async def _recover_changes(current: Path, restored: Path, since: float) -> list[Change] | None:
    """Read the changes from the database that is being replaced, if it still can be read."""
    if current.exists():
        with suppress(StoreUnavailable, sqlite3.Error):
            # After a lost disk, a start may have made a new database, which knows of no change.
            if _identity(current) == _identity(restored):
                async with open_store(current.parent) as database:
                    return await read_changes(database, since)
    return None


def _identity(store: Path) -> object:
    """Return a random value that a database gets when it is made, and keeps."""
    with connect(store) as connection:
        return connection.execute(f"SELECT * FROM {unsubscribe_keys.name}").fetchall()
