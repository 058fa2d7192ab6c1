import pytest
import pytest_asyncio

from tests.limits.watching import peak_memory, watched
from tests.support.site import open_site, push

PROVIDERS = {name: {} for name in ("android", "ios", "solapi", "nhn", "twilio", "mail")}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running_site(tmp_path_factory):
    """With its memory at rest."""
    async with open_site(tmp_path_factory.mktemp("site"), providers=PROVIDERS) as site:
        await site.fate(push({"fcm": "token"}))
        yield site, peak_memory(site)
        assert [line for line in site.logs() if line["level"] in ("error", "critical")] == []


@pytest.fixture
def site(running_site):
    with watched(*running_site) as site:
        yield site
