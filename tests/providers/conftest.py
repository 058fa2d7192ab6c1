import asyncio
from collections import Counter

import pytest

from pabal.simulator import Simulators
from tests.providers.deliveries import provider_from


@pytest.fixture(scope="session")
def simulator_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("simulators")


@pytest.fixture
async def simulators(simulator_folder):
    """Fails the test if a callback raised, which the event loop would only log."""
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    async with Simulators(simulator_folder) as running:
        yield running
    assert not errors


@pytest.fixture
async def make_provider(simulators):
    made = []

    def make(kind, **settings):
        (table,) = (t for t in simulators.providers().values() if t["type"] == kind)
        made.append(provider_from(table | settings))
        return made[-1]

    yield make
    for provider in made:
        await provider.close()


@pytest.fixture(params=["fcm", "apns"])
def kind(request):
    return request.param


@pytest.fixture
def provider(make_provider, kind):
    return make_provider(kind)


@pytest.fixture
def vendor(simulators, kind):
    """Fails the test if any token was written twice: each send has a token of its own."""
    simulator = simulators.vendors[kind]
    yield simulator
    assert max(Counter(push.token for push in simulator.received).values(), default=1) == 1
