import socket

import pytest

from pabal.simulator import Simulators
from pabal.simulator.credentials import Credentials
from tests.simulator.senders import Senders, webhook_inbox


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    resolve = socket.getaddrinfo

    def resolve_loopback(host, *arguments, **options):
        assert host in ("127.0.0.1", b"127.0.0.1"), f"An SDK tried to reach {host}"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="session")
def simulator_folder(tmp_path_factory):
    """Shared, since making an RSA key is slow."""
    return tmp_path_factory.mktemp("simulator")


@pytest.fixture(scope="session")
def credentials(simulator_folder):
    credentials = Credentials(simulator_folder)
    credentials.write_service_account("https://127.0.0.1/token")
    return credentials


@pytest.fixture
async def simulators(simulator_folder, credentials):
    async with Simulators(simulator_folder) as simulators:
        yield simulators


@pytest.fixture
async def senders(simulators):
    senders = Senders(simulators)
    async with senders.http:
        yield senders


@pytest.fixture
async def inbox():
    async with webhook_inbox() as inbox:
        yield inbox
