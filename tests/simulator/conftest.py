import pytest

from pabal.simulator import Simulators
from pabal.simulator.credentials import Credentials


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
