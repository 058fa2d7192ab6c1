"""Data that was stored in the middle of traffic opens whole: after an upgrade, and after a move."""

import pytest

from tests.support.midstream import killed_midstream
from tests.support.release import install_release
from tests.support.site import BACK_ENDS, PABAL, cluster_toml

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def cluster(request):
    """Returns the settings of a new cluster, whose servers start only when it is called."""
    names = "kafka", "redis_url", "postgres_url"
    return lambda: cluster_toml(*map(request.getfixturevalue, names), partitions=2)


@pytest.mark.parametrize("back_end", BACK_ENDS)
async def test_what_the_last_release_stored_opens_whole(tmp_path, back_end, cluster):
    toml = cluster() if back_end == "cluster" else ""
    async with killed_midstream(tmp_path, toml, install_release()) as midstream:
        midstream.site.command = PABAL
        await midstream.site.start()
        await midstream.check_taken_over()


@pytest.mark.parametrize("stored_by", ["this release", "the last release"])
async def test_a_cluster_takes_over_from_the_embedded_files(tmp_path, stored_by, cluster):
    servers, heading, topics = cluster().partition("[topics]")
    command = PABAL if stored_by == "this release" else install_release()
    async with killed_midstream(tmp_path, heading + topics, command) as midstream:
        site = midstream.site
        site.command = PABAL
        site.config.write_text(site.config.read_text() + servers)
        moved = await site.pabal("move-to-cluster")
        assert (moved.returncode, moved.stderr) == (0, "")

        [old_files] = site.settings.data_dir.glob("moved-*")
        assert list(site.settings.data_dir.glob("*.db")) == []
        again = await site.pabal("move-to-cluster", "--from", old_files)
        assert "the cluster's database is in use" in again.stderr

        await site.start()
        await midstream.check_taken_over()
