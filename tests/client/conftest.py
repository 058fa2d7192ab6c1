import pytest_asyncio

from tests.support.site import open_site


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    providers = {"android": {}, "solapi": {}, "mail": {}}
    async with open_site(tmp_path_factory.mktemp("site"), providers=providers) as site:
        site.key = site.http.headers["authorization"].removeprefix("Bearer ")
        yield site
