import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from sqlalchemy import URL, NullPool, create_engine, make_url

from tests.support.store import Store


def _migrate(store):
    async def run():
        await store.migrate()
        await store.close()

    # On another thread, so as to leave this one's event loop alone.
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, run()).result()


@pytest.fixture(scope="session")
def migrated_postgres(shared_postgres):
    """The name of a database to copy, which is quicker than running every migration."""
    with shared_postgres.database() as url:
        _migrate(Store(url))
        yield make_url(url).database


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    """A folder to copy, which is quicker than running every migration."""
    folder = tmp_path_factory.mktemp("migrated")
    _migrate(Store.embedded(folder / "store.sqlite"))
    return folder


@pytest.fixture(params=["postgres", "sqlite"])
def location(request, tmp_path):
    """The URL of an empty PostgreSQL database, or the path of a SQLite file yet to be made.

    For a test that uses `store`, the database has been migrated.
    """
    is_migrated = "store" in request.fixturenames
    if request.param == "sqlite":
        folder = tmp_path / "odd ?#% name"
        if is_migrated:
            shutil.copytree(request.getfixturevalue("migrated_sqlite"), folder)
        yield folder / "store.sqlite"
    elif is_migrated:
        template = request.getfixturevalue("migrated_postgres")
        with request.getfixturevalue("shared_postgres").database(copy_of=template) as url:
            yield url
    else:
        yield request.getfixturevalue("postgres_url")


@pytest.fixture
def opener(location):
    """Opens the store, in this process or another."""
    return partial(Store if isinstance(location, str) else Store.embedded, location)


@pytest.fixture
async def open_store(opener):
    opened = []

    def open_one():
        opened.append(opener())
        return opened[-1]

    yield open_one
    for store in opened:
        await store.close()


@pytest.fixture
async def store(open_store):
    """Every feature's store, on a migrated database."""
    return open_store()


@pytest.fixture
def engine(location):
    """The same database, as another program sees it."""
    if isinstance(location, str):
        url = make_url(location).set(drivername="postgresql+psycopg")
    else:
        url = URL.create("sqlite", database=str(location))
    return create_engine(url, poolclass=NullPool)
