import pytest

from pabal.simulator import faults
from tests.providers.korean.samples import TALK, TEXT, adapter_of


@pytest.fixture(params=["solapi-sms", "solapi-alimtalk", "nhn-sms", "nhn-alimtalk"])
def route(request):
    return request.param


@pytest.fixture
def name(route):
    return route.partition("-")[0]


@pytest.fixture
def content(route):
    return TALK if route.endswith("alimtalk") else TEXT


@pytest.fixture
def vendor(simulators, name):
    simulator = simulators.vendors[name]
    template = TALK.alimtalk.templates[name]
    simulator.inject(faults.AlimTalkTemplate(template, "#{name}님, 주문이 곧 도착합니다"))
    simulator.inject(faults.ReceiptDelay(0))
    return simulator


@pytest.fixture
async def make_adapter(simulators, vendor, name):
    made = []

    def make(**settings):
        made.append(adapter_of(name, simulators.providers(name)[name] | settings))
        return made[-1]

    yield make
    for adapter in made:
        await adapter.close()


@pytest.fixture
def adapter(make_adapter):
    return make_adapter()
