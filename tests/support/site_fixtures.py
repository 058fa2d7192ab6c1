from contextlib import closing

import pytest
import pytest_asyncio

from tests.support.fork_server import ForkServer
from tests.support.site import BACK_ENDS, Site, open_site_on


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    with closing(ForkServer()) as Site.fork_server:
        yield


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=BACK_ENDS)
async def running_site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    module = request.module
    options = {"providers": module.PROVIDERS, "bulk": getattr(module, "BULK", ""), "window": 4}
    async with open_site_on(request.param, request, folder, **options) as site:
        yield site


@pytest.fixture
def site(running_site):
    """One site for a whole module, which names its `PROVIDERS`. They start each test healthy."""
    for vendor in running_site.vendors.vendors.values():
        vendor.heal()
    return running_site
