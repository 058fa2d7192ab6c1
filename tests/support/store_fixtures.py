from functools import partial

import pytest
from sqlalchemy import URL, NullPool, create_engine, make_url

from tests.support.store import Store


@pytest.fixture(params=["postgres", "sqlite"])
def location(request, tmp_path):
    """The URL of an empty PostgreSQL database, or the path of a SQLite file yet to be made."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return tmp_path / "odd ?#% name" / "store.sqlite"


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
    store = open_store()
    await store.migrate()
    return store


@pytest.fixture
def engine(location):
    """The same database, as another program sees it."""
    if isinstance(location, str):
        url = make_url(location).set(drivername="postgresql+psycopg")
    else:
        url = URL.create("sqlite", database=str(location))
    return create_engine(url, poolclass=NullPool)
