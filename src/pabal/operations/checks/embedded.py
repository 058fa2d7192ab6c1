"""Checks the data folder and files of an embedded installation."""

import asyncio
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from pabal.backup.files import damage_in
from pabal.framework.backends import inspector_of
from pabal.infra.sql.sqlite import Sqlite
from pabal.log.embedded import tables
from pabal.operations.checks.backlog import check_backlog
from pabal.operations.checks.database import check_schema, examine_database
from pabal.operations.checks.keys import check_keys
from pabal.operations.findings import Finding, fault, ok, warning
from pabal.operations.units import size
from pabal.settings import Settings
from pabal.settings.model import LOG_FILE, STORE_FILE

_LOW, _TOO_LOW = 2e9, 2e8
_RESTORE = "Check its owner and its disk, or stop Pabal and run `pabal restore` with a backup."


async def check_embedded(settings: Settings) -> list[Finding]:
    folder = settings.data_dir
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        fix = "Set data_dir to a folder that Pabal's user may write to."
        return [fault("folder.access", f"{nearest} is not a folder that can be written to", fix)]
    use = "can be written to" if nearest == folder else "will be made by `pabal serve`"
    findings = [
        ok("folder.access", f"{folder} {use}"),
        evaluate_space(shutil.disk_usage(nearest).free),
    ]
    if (store := folder / STORE_FILE).exists():
        findings += await examine_database(
            Sqlite(store), lambda sql: [check_schema(sql), *check_keys(sql)], _RESTORE
        )
    if (log := folder / LOG_FILE).exists():
        findings += _check_log(settings, log)
    if store.exists() or log.exists():
        findings.append(await asyncio.to_thread(_check_integrity, folder))
    return findings


def evaluate_space(free: int) -> Finding:
    if free >= _LOW:
        return ok("folder.space", f"{size(free)} free")
    return (warning if free >= _TOO_LOW else fault)(
        "folder.space",
        f"{size(free)} free; on a full disk nothing is accepted",
        "Enlarge the disk, or lower topics.retention and history.days.",
    )


def _check_integrity(folder: Path) -> Finding:
    if problems := damage_in(folder):
        return fault("folder.integrity", "; ".join(problems), _RESTORE)
    return ok("folder.integrity", "no file is damaged")


def _check_log(settings: Settings, path: Path) -> list[Finding]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as log:
            names = tables.end_offsets(log)
        return check_backlog(settings, inspector_of(settings), names)
    except sqlite3.DatabaseError as error:
        return [fault("folder.log", f"{path.name}: {error}", _RESTORE)]
