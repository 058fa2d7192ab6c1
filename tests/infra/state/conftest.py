import pytest

from pabal.infra.state.embedded import EmbeddedState
from pabal.infra.state.redis import RedisState
from tests.infra.state.support import closing
from tests.support.services import redis_server


@pytest.fixture(scope="session")
def shared_cluster():
    with redis_server(cluster=True) as cluster:
        yield cluster


@pytest.fixture
def patience(monkeypatch):
    """For tests that are not about time limits: a stall does not count as an outage."""
    monkeypatch.setattr("pabal.infra.state.connection.TIME_LIMIT", 30)
    monkeypatch.setattr("pabal.infra.state.connection._NODE_TIME_LIMIT", 30)


@pytest.fixture(params=["embedded", "redis", "cluster"])
def open_state(request, tmp_path, unique_name, patience):
    """Opens the same state each time it is called."""
    if request.param == "embedded":
        return lambda: EmbeddedState(tmp_path / "state.db")
    server = request.getfixturevalue(f"shared_{request.param}")
    return lambda: RedisState(server.url, unique_name)


@pytest.fixture
async def state(open_state):
    async with closing(open_state()) as opened:
        yield opened
