import pytest

from tests.callbacks.receiver import open_receiver
from tests.store.conftest import location, open_store, opener, store

__all__ = ["location", "open_store", "opener", "store"]


@pytest.fixture
async def receiver():
    async with open_receiver() as receiver:
        yield receiver
