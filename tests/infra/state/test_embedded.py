"""What the embedded state promises beyond the contract."""

import asyncio
import contextlib
import sqlite3
import threading

import pytest

from pabal.infra.state import embedded
from pabal.infra.state.embedded import EmbeddedState
from pabal.infra.state.interface import StateUnavailable
from pabal.log import sqlite
from tests.infra.state.support import closing, holds, make_marks
from tests.log.disks import disk_of, doomed
from tests.support.waiting import until

WRITER = """
import asyncio, itertools, os, pathlib, sys, time
from pabal.infra.state.embedded import EmbeddedState

async def main():
    state = EmbeddedState(pathlib.Path(sys.argv[1]))
    numbers = itertools.count(1)
    async def write():
        for number in numbers:
            await state.reserve("shop", str(number), b"first", 600)
            await state.write_markers([("a", number, 3, time.time() + 600)])
            os.write(1, b"%d\\n" % number)
    await asyncio.gather(*(write() for _ in range(20)))

asyncio.run(main())
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
async def state(path):
    async with closing(EmbeddedState(path)) as opened:
        yield opened


def rows(path):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return [
            connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
            for table in ("buckets", "marks", "reservations")
        ]


async def test_sigkill_loses_nothing_that_was_written(path):
    with doomed(WRITER, path) as written:
        pass
    async with closing(EmbeddedState(path)) as state:
        assert set(await state.read_markers([("a", number) for number in written])) == {3}
        again = (state.reserve("shop", str(number), b"second", 600) for number in written)
        assert set(await asyncio.gather(*again)) == {b"first"}


async def test_expired_rows_are_deleted_with_no_further_calls(state, path):
    await state.write_markers([*make_marks(5000, buckets=500, lifetime=0), ("kept", 1, 1, 1e12)])
    await asyncio.gather(*(state.reserve("shop", str(n), b"x", 0) for n in range(2500)))
    await state.reserve("shop", "kept", b"x", 600)
    await until(lambda: rows(path) == [1, 1, 1])


async def test_a_full_disk_refuses_writes_until_there_is_room(state):
    marks = make_marks(10)
    await state.write_markers(marks)
    with disk_of(4 << 20):
        with pytest.raises(StateUnavailable, match="disk"):
            await state.reserve("shop", "key", bytes(5 << 20), 600)
        assert await holds(state, marks)
    assert await state.reserve("shop", "key", b"second", 600) == b"second"


async def test_a_faulty_write_does_not_fail_those_that_share_its_transaction(state):
    calls = [state.reserve("shop", str(n), object() if n == 50 else b"x", 600) for n in range(99)]
    answers = await asyncio.gather(*calls, return_exceptions=True)
    assert isinstance(answers.pop(50), sqlite3.ProgrammingError)
    assert set(answers) == {b"x"}


async def test_a_stalled_disk_is_unavailable_in_time(state, monkeypatch):
    disk_is_back = threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(sqlite, "DISK_TIMEOUT", 0.05)
        patch.setattr(embedded, "_add_markers", lambda *_: [disk_is_back.wait()])
        with pytest.raises(StateUnavailable, match="no answer"):
            await state.write_markers(make_marks(1))
    disk_is_back.set()
    await state.ping()
