"""An embedded store for the targets that go on to the database."""

import asyncio
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from tests.support.store import Store

_opened = ExitStack()


@contextmanager
def closing_scratch_stores():
    with _opened:
        yield


@cache
def scratch_store(purpose):
    """Return a migrated store and what runs its coroutines. Every call gives the same one."""
    folder = _opened.enter_context(tempfile.TemporaryDirectory(prefix=f"pabal-{purpose}-"))
    run = _opened.enter_context(asyncio.Runner(loop_factory=asyncio.new_event_loop)).run
    store = Store.embedded(Path(folder) / "store.db")
    run(store.migrate())
    _opened.callback(lambda: run(store.close()))
    return store, run
