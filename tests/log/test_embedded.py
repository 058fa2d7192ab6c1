"""What the embedded log promises beyond the contract of every log."""

import asyncio
import enum
import sqlite3
from contextlib import closing

import pytest

from pabal.log.embedded import EmbeddedLog, LogInUse, tables
from pabal.log.interface import (
    Checkpoint,
    CommitResult,
    LogUnavailable,
    Partition,
    Produce,
    RecordRefused,
    Topic,
)
from pabal.log.sqlite import UnusableFile
from tests.log.disks import disk_of, doomed
from tests.log.support import Member, offsets, values
from tests.support.waiting import until

WRITER = """
import asyncio, itertools, os, pathlib, sys
from pabal.log.embedded import EmbeddedLog
from pabal.log.interface import Produce, Topic

async def main():
    log = EmbeddedLog(pathlib.Path(sys.argv[1]))
    await log.create_topics([Topic("a", 600), Topic("b", 600)])
    numbers = itertools.count(int(sys.argv[2]))
    async def write():
        for number in numbers:
            await log.append([Produce("a", str(number)), Produce("b", str(number))])
            os.write(1, b"%d\\n" % number)
    await asyncio.gather(*(write() for _ in range(20)))

asyncio.run(main())
"""

A = Partition("a", 0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "log.db"


@pytest.fixture
async def log(path):
    log = EmbeddedLog(path)
    await log.create_topics([Topic("a", 600), Topic("b", 600)])
    yield log
    await log.close()


def ask(path, query):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(query).fetchone()[0]


async def swept(path, topic):
    await until(lambda: not ask(path, f"SELECT count(*) FROM runs WHERE topic = '{topic}'"))


async def test_sigkill_loses_nothing_acknowledged_and_tears_no_append(path):
    acknowledged = []
    for life in range(3):
        with doomed(WRITER, path, life * 10**6) as printed, pytest.raises(LogInUse, match="in use"):
            EmbeddedLog(path)
        acknowledged += printed

    log = EmbeddedLog(path)
    with Member(log.group("g"), "a", "b") as member:
        end = member.reader.end_offset(A, fresh=True)
        a, b = member.read("a", end), member.read("b", end)
    await log.close()
    assert offsets(a) == list(range(end))
    assert values(a) == values(b)
    assert set(map(int, values(a))) >= set(acknowledged)


async def test_a_refused_append_stores_none_of_its_records(log):
    with pytest.raises(RecordRefused, match="no topic c"):
        await log.append([Produce("a", "lost"), Produce("c", "lost")])
    await log.append([Produce("a", "kept")])
    with Member(log.group("g"), "a") as member:
        assert values(member.read("a", 1)) == [b"kept"]


async def test_a_header_named_by_an_enum_can_be_read_back(log):
    name = enum.StrEnum("Name", ["cause"]).cause
    await log.append([Produce("a", "", headers={name: "x"})])
    with Member(log.group("g"), "a") as member:
        assert member.read("a", 1)[0].headers() == [("cause", b"x")]


async def test_old_records_go_and_their_offsets_are_never_used_again(log, path):
    await log.create_topics([Topic("brief", 0), Topic("a", 0)])
    await log.append([Produce("brief", "old"), Produce("brief", "old"), Produce("a", "kept")])
    await swept(path, "brief")
    await log.close()

    log = EmbeddedLog(path)
    await log.create_topics([Topic("brief", 600)])
    with Member(log.group("g"), "brief", "a") as member:
        member.poll_until(lambda: member.positions.get("brief") == 2)
        await log.append([Produce("brief", "new")])
        assert offsets(member.read("brief", 1)) == [2]
        assert values(member.read("a", 1)) == [b"kept"]
    await log.close()


async def test_the_space_of_old_records_is_used_again(log, path):
    await log.create_topics([Topic("brief", 0)])
    pages = []
    for _ in range(2):
        await log.append([Produce("brief", bytes(1000)) for _ in range(2000)])
        await swept(path, "brief")
        pages.append(ask(path, "PRAGMA page_count"))
    assert pages[1] <= pages[0] * 1.05


async def test_a_full_disk_is_unavailable_until_there_is_room(log):
    with Member(log.group("g"), "a") as member:
        await log.append([Produce("a", "before")])
        with disk_of(4 << 20):
            with pytest.raises(LogUnavailable, match="disk"):
                await log.append([Produce("a", bytes(1000)) for _ in range(5000)])
            assert member.reader.commit({A: Checkpoint(1, "x" * (5 << 20))}) == CommitResult.FAILED
            assert values(member.read("a", 1)) == [b"before"]

        await log.append([Produce("a", "after")])
        assert member.reader.commit({A: Checkpoint(1)}) == CommitResult.STORED
        assert values(member.read("a", 2)) == [b"before", b"after"]
        assert offsets(member.messages["a"]) == [0, 1]


async def test_a_ping_fails_just_after_a_write_has_and_while_there_is_no_room(log, monkeypatch):
    with disk_of(1 << 20), pytest.raises(LogUnavailable):
        await log.append([Produce("a", bytes(1000)) for _ in range(2000)])
    with pytest.raises(LogUnavailable, match="disk"):
        await log.ping()

    monkeypatch.setattr("pabal.log.sqlite._FAILURE_COUNTS_FOR", 0)
    await log.ping()
    monkeypatch.setattr("shutil.disk_usage", lambda path: (1 << 30, 1 << 30, 4096))
    with pytest.raises(LogUnavailable, match="the disk is full"):
        await log.ping()


async def test_an_append_wakes_a_waiting_reader(log):
    def wait_for_a_record():
        with Member(log.group("g"), "a") as member:
            waiting.append(True)
            while not member.messages["a"]:
                member.poll(timeout=60)
            return values(member.messages["a"])

    waiting = []
    reading = asyncio.create_task(asyncio.to_thread(wait_for_a_record))
    await until(lambda: waiting)
    await log.append([Produce("a", "news")])
    assert await asyncio.wait_for(reading, 30) == [b"news"]


@pytest.mark.parametrize("limit", [1, 7])
async def test_backlogs_take_turns_within_the_limit(log, limit):
    with Member(log.group("g"), "a", "b") as member:
        await log.append([Produce(topic, "x") for topic in "ab" for _ in range(100)])
        for _ in range(10):
            member.poll(limit=limit)
        assert offsets(member.messages["a"]) == offsets(member.messages["b"])
        assert offsets(member.messages["a"]) == list(range({1: 5, 7: 30}[limit]))


async def test_a_poll_of_large_records_stops_at_a_few_megabytes(log):
    with Member(log.group("g"), "a") as member:
        await log.append([Produce("a", bytes(500_000)) for _ in range(20)])
        member.poll()
        assert 0 < len(member.messages["a"]) < 10
        assert offsets(member.read("a", 20)) == list(range(20))


async def test_a_group_has_one_reader_of_a_topic_at_a_time(log):
    refused = pytest.raises(LogInUse, match="group g already has a reader of a")
    with Member(log.group("g"), "a"), Member(log.group("g"), "b"), refused:
        Member(log.group("g"), "a")
    with Member(log.group("g"), "a") as member:
        assert member.checkpoints == {A: None}


async def test_only_the_owner_can_read_the_files(log, path):
    modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == dict.fromkeys(["log.db", "log.db-wal", "log.db-shm", "log.db.lock"], 0o600)
    assert path.parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("PRAGMA user_version = 2", "its format is 2, and this release reads 1"),
        ("PRAGMA application_id = 0", "it holds something else"),
    ],
)
async def test_a_file_of_another_format_is_refused_untouched(log, path, change, complaint):
    await log.close()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(change)
    before = path.read_bytes()

    for _ in range(2):  # A refusal gives the lock back.
        with pytest.raises(UnusableFile, match=complaint):
            EmbeddedLog(path)
    assert path.read_bytes() == before


def test_a_file_that_is_no_database_is_refused(tmp_path):
    (tmp_path / "notes").write_text("not a log " * 100)
    with pytest.raises(UnusableFile, match="notes cannot be opened as Pabal's log"):
        EmbeddedLog(tmp_path / "notes")
    with pytest.raises(UnusableFile, match="cannot be created"):
        EmbeddedLog(tmp_path / "notes" / "log.db")


async def test_appends_with_and_without_a_timeout_never_share_an_offset(path):
    log = EmbeddedLog(path)
    await log.create_topics([Topic("a", 600)])
    views = [(log, 1), (log.with_append_timeout(), 100)] * 50
    await asyncio.gather(*(view.append([Produce("a", "x")] * count) for view, count in views))
    await log.close()
    with closing(sqlite3.connect(path)) as connection:
        assert tables.end_offsets(connection) == {"a": 50 * 101}
