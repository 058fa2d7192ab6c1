"""Upgrades a cluster from the last release under traffic, in the order that the changelog gives."""

import asyncio
import json
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from pabal.server.stages import STAGES
from pabal.simulator import Simulators, faults
from tests.support.guarantees import check_bounded_repeats, check_no_loss, check_order
from tests.support.release import install_release
from tests.support.services import kafka_server, postgres_server, redis_server
from tests.support.site import PUSH, Site, cluster_toml
from tests.support.traffic import Traffic
from tests.support.waiting import until

_SETTINGS = "[lanes.bulk]\nconcurrency = 50\nfirst_delay = 0.2\nmax_delay = 1\n"


async def upgrade(old, new):
    """Every step leaves a backlog, with retries and ordered messages, for the next."""
    traffic = Traffic(old)

    async def send():
        await traffic.send(traffic.mixed(1000, lane="bulk") + traffic.mixed(100))

    await old.start()
    await traffic.add_users(20)
    await send()
    await until(lambda: traffic.taken() > 200, timeout=60)

    print("1. Restart the old release with the role api alone")
    assert await old.stop() == 0
    assert traffic.taken() < traffic.deliveries
    await old.start("--roles", "api")
    await send()

    print("2. Migrate, and start the new release with every other role")
    assert (await new.pabal("migrate")).returncode == 0
    await new.start("--roles", ",".join(STAGES))
    await send()

    print("3. Replace the API")
    assert await new.stop() == 0
    await new.start()
    await send()
    traffic.site = new
    await send()
    assert await old.stop() == 0
    await until(traffic.all_taken, timeout=180)
    return traffic


async def check(site, traffic):
    arrivals = traffic.arrivals()
    check_no_loss(traffic.submitted, arrivals)
    check_order(traffic.submitted, arrivals)
    repeats = check_bounded_repeats(arrivals)
    for message in traffic.submitted[::10]:
        assert (await site.timeline(message.id))["status"] == "sent"
    assert (await site.http.get("/v1/dead-letters")).json()["items"] == []
    print(f"Passed: {traffic.deliveries:,} deliveries; repeats: {json.dumps(repeats)}")


async def run(folder, toml, released):
    async with Simulators(folder / "vendors") as vendors, AsyncExitStack() as stack:
        for vendor in vendors.fcm, vendors.apns:
            vendor.inject(faults.Latency(0.1))
            vendor.inject(faults.Answer(503, share=0.02))
        old, new = sites = [Site(_made(folder / name), vendors, toml, PUSH) for name in "ab"]
        old.command = released
        created = await old.pabal("keys", "create", "upgrade", "--scope", "admin")
        for site in sites:
            site.http.headers["Authorization"] = f"Bearer {created.stdout.strip()}"
            stack.push_async_callback(site.http.aclose)
            stack.callback(lambda site=site: site.process and site.process.kill())
        await check(new, await upgrade(old, new))


def _made(folder):
    folder.mkdir()
    return folder


def main():
    released = install_release()
    with (
        kafka_server() as kafka,
        redis_server() as redis,
        postgres_server() as postgres,
        postgres.database() as database,
        tempfile.TemporaryDirectory() as folder,
    ):
        toml = cluster_toml(kafka.address, redis.url, database, partitions=2) + _SETTINGS
        asyncio.run(run(Path(folder), toml, released))


if __name__ == "__main__":
    main()
