"""Backups of the three files, and the damage that is found in them."""

import itertools
import re
import sqlite3
import threading
import time
from contextlib import ExitStack
from datetime import timedelta

import pytest
from msgspec.json import encode
from msgspec.structs import replace
from typer.testing import CliRunner

from pabal.audit.rules import Actor
from pabal.backup.files import FILES, BackupError, connect
from pabal.backup.restore import restore_files
from pabal.backup.snapshot import back_up
from pabal.cli import app
from pabal.framework.backends import open_backends
from pabal.log import Produce, Topic
from pabal.log.embedded import EmbeddedLog, LogInUse
from pabal.operations.checks.embedded import check_embedded
from pabal.settings import Settings
from tests.operations.findings import about
from tests.support.store import Store, open_store

ACTOR = Actor("ops", "cli")
PAGE = 4096


@pytest.fixture
async def data(tmp_path, migrated_sqlite):
    """The folder of a stopped installation, with several pages of data in each file."""
    folder = tmp_path / "data"
    folder.mkdir()
    (folder / "store.db").write_bytes((migrated_sqlite / "store.sqlite").read_bytes())
    async with open_backends(Settings(data_dir=folder)) as backends:
        await backends.log.create_topics([Topic("pabal.events", 3600)])
        await backends.log.append([Produce("pabal.events", b"%d" % n * 50) for n in range(200)])
        await backends.state.write_markers([("b", n, 1, time.time() + 600) for n in range(1, 999)])
        await Store(backends.database).keys.create("ops", ["admin"])
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.db")}


def zero_page(path, number):
    with path.open("r+b") as file:
        file.seek((number - 1) * PAGE)
        file.write(bytes(PAGE))


def zero_table(path, table):
    with connect(path, "rw") as file:
        [(page,)] = file.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table])
    zero_page(path, page)


def garble_a_record(folder):
    with connect(folder / "log.db", "rw") as log:
        log.execute("UPDATE runs SET records = substr(records, 1, 100)")


def pass_a_token_around(folder, stop):
    """As the stages do, it writes to the next file before it deletes from the last."""
    with ExitStack() as stack:
        files = [stack.enter_context(connect(folder / name, "rw", 60)) for name in FILES]
        for file in files:
            file.execute("PRAGMA synchronous = OFF")
        route = itertools.cycle([files[place] for place in (0, 1, 2, 0, 2, 1)])
        for giver, taker in itertools.pairwise(route):
            if stop.is_set():
                return
            taker.execute("INSERT INTO token VALUES (1)")
            giver.execute("DELETE FROM token")


def test_work_that_passes_between_the_files_is_in_every_backup(data, tmp_path):
    for name in FILES:
        with connect(data / name, "rw") as file:
            file.execute(f"CREATE TABLE token AS SELECT 1 WHERE {name == FILES[0]}")
    stop, holders = threading.Event(), []
    passer = threading.Thread(target=pass_a_token_around, args=(data, stop))
    passer.start()
    try:
        while len(holders) < 25 or len(set(holders)) < 2:
            back_up(data, backup := tmp_path / str(len(holders)))
            holders.append(tuple(name for name in FILES if has_token(backup / name)))
    finally:
        stop.set()
        passer.join()
    assert all(holders)


def has_token(path):
    with connect(path) as file:
        return file.execute("SELECT * FROM token").fetchall()


DAMAGE = {
    "store.db: ": lambda folder: zero_table(folder / "store.db", "attachments"),
    "state.db: ": lambda folder: zero_table(folder / "state.db", "marks"),
    "log.db: ": lambda folder: zero_table(folder / "log.db", "runs_by_age"),
    "log.db: it holds records that cannot be read": garble_a_record,
    "state.db: it is empty": lambda folder: (folder / "state.db").write_bytes(b""),
    "store.db: it is missing": lambda folder: (folder / "store.db").unlink(),
}


@pytest.mark.parametrize("cause", DAMAGE)
async def test_damage_is_a_fault_for_the_doctor_and_is_not_backed_up(data, tmp_path, cause):
    DAMAGE[cause](data)
    finding = about(await check_embedded(Settings(data_dir=data)), "folder.integrity")
    assert finding.level == "fault"
    assert finding.detail.startswith(cause)
    with pytest.raises((BackupError, sqlite3.DatabaseError)):
        back_up(data, tmp_path / "backups" / "monday")
    assert list(tmp_path.glob("backups/*")) == []


async def test_a_backup_is_private_and_never_overwritten(data, tmp_path):
    back_up(data, backup := tmp_path / "backup")
    assert sorted(path.name for path in backup.iterdir()) == sorted(["backup.json", *FILES])
    assert {path.stat().st_mode & 0o077 for path in (backup, *backup.glob("*.db"))} == {0}
    with pytest.raises(BackupError, match="exists already"):
        back_up(data, backup)


async def test_a_restore_that_is_refused_changes_nothing(data, tmp_path):
    back_up(data, backup := tmp_path / "backup")
    log = EmbeddedLog(data / "log.db")
    with pytest.raises(LogInUse):
        await restore_files(backup, data, [], ACTOR)
    await log.close()
    before = contents(data)
    with pytest.raises(BackupError, match=r"has no backup\.json"):
        await restore_files(tmp_path, data, [], ACTOR)
    zero_page(backup / "log.db", 2)
    with pytest.raises(BackupError, match=r"log\.db has changed since the backup"):
        await restore_files(backup, data, [], ACTOR)
    assert contents(data) == before
    assert [path for path in data.iterdir() if path.is_dir()] == []


@pytest.mark.parametrize("loss", ["damaged", "gone", "made anew"])
async def test_a_restore_says_when_the_later_changes_are_lost(data, tmp_path, loss):
    back_up(data, backup := tmp_path / "backup")
    if loss == "damaged":
        zero_table(data / "store.db", "consent_changes")
    else:
        data = tmp_path / "new disk"
    if loss == "made anew":
        store = Store.embedded(data / "store.db")
        await store.migrate()
        await store.close()
    restored = await restore_files(backup, data, [], ACTOR)
    assert restored.recovered is None
    assert [hold.selector.lane for hold in restored.holds] == ["bulk", "ad"]
    findings = await check_embedded(Settings(data_dir=data))
    assert ("ok", "folder.integrity") in [finding[:2] for finding in findings]


async def test_a_restore_takes_the_later_changes_from_the_files_that_it_sets_aside(data, tmp_path):
    back_up(data, backup := tmp_path / "backup")
    async with open_store(Settings(data_dir=data)) as store:
        await store.keys.revoke("ops")
    before = contents(data)
    restored = await restore_files(backup, data, [], ACTOR)
    assert (restored.recovered, contents(restored.replaced)) == (1, before)
    async with open_store(Settings(data_dir=data)) as store:
        assert [key.is_live(time.time()) for key in await store.keys.list()] == [False]


@pytest.mark.parametrize(
    ("age", "history_days", "remembered"), [(29, 30, []), (31, 30, ["30"]), (16, 1, ["15"])]
)
def test_the_command_says_when_a_backup_is_older_than_the_database_remembers(
    data, tmp_path, age, history_days, remembered
):
    manifest = back_up(data, backup := tmp_path / "backup")
    older = replace(manifest, taken_at=manifest.taken_at - timedelta(days=age))
    (backup / "backup.json").write_bytes(encode(older))
    config = tmp_path / "pabal.toml"
    config.write_text(f'data_dir = "{data}"\n[history]\ndays = {history_days}\n')
    said = CliRunner().invoke(app, ["restore", str(backup), "--config", str(config)]).output
    assert "Changes applied from the old database: 0." in said
    assert re.findall(r"may have forgotten .* over (\d+) days", said) == remembered
