import pytest

from tests.callbacks.receiver import open_receiver


@pytest.fixture
async def receiver():
    async with open_receiver() as receiver:
        yield receiver
