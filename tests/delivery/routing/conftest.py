import pytest

from pabal.infra.state.embedded import EmbeddedState
from pabal.infra.state.redis import RedisState


@pytest.fixture(params=["embedded", "redis"])
async def state(request, tmp_path):
    if request.param == "redis":
        state = RedisState(request.getfixturevalue("redis_url"), "test")
    else:
        state = EmbeddedState(tmp_path / "state.db")
    yield state
    await state.close()
