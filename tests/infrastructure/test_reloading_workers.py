"""SIGHUP to a `pabal serve` that runs several processes."""

from tests.server.reloading import hang_up, logged
from tests.support.site import open_site_on
from tests.support.waiting import until


async def test_sighup_reaches_every_worker(request, tmp_path):
    async with open_site_on("cluster", request, tmp_path, start=False) as site:
        await site.start("--workers=2", "--roles=api")
        await until(lambda: len(logged(site, "serving")) == 2, timeout=90)
        await hang_up(site, "no credentials have changed", times=2)
        assert await site.stop() == 0
