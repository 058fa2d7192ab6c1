"""A recipient limit across two real processes, while Redis and then PostgreSQL are down."""

import asyncio
import signal

from tests.channels.test_channels import put
from tests.delivery.intake.test_api import problem
from tests.support.services import postgres_server, redis_server
from tests.support.site import Site, cluster_toml, open_site, phone, text
from tests.support.waiting import until

PROVIDERS = {"solapi": {}}


async def race(sites, number):
    """Send twelve codes at once, through every process, and return their ids."""
    sends = [sites[n % len(sites)].send(text(number, n, category="login")) for n in range(12)]
    return [message for [message] in await asyncio.gather(*sends)]


async def total(sites, metric):
    return sum([await site.metric(metric) for site in sites])


async def test_the_limit_holds_across_processes_and_outages(kafka, tmp_path):
    with redis_server() as redis, postgres_server() as postgres:
        toml = cluster_toml(kafka, redis.url, postgres.url, partitions=4)
        async with open_site(tmp_path, toml, providers=PROVIDERS, start=False) as first:
            (tmp_path / "second").mkdir()
            second = Site(tmp_path / "second", first.vendors, toml, PROVIDERS)
            second.http.headers.update(first.http.headers)
            try:
                await asyncio.gather(first.start(), second.start())
                await check([first, second], redis, postgres)
            finally:
                await second.http.aclose()
                await second.stop(signal.SIGKILL)


async def check(sites, redis, postgres):
    first = sites[0]

    async def both_send():
        await first.send(*[text(phone()) for _ in range(8)])
        return all([await site.metric("pabal_attempts_total") for site in sites])

    async def sent_of_twelve(number):
        for message in await race(sites, number):
            await first.timeline(message, lambda m: m["status"] != "accepted")
        return len(first.received(number))

    await until(both_send, timeout=60)
    await put(first, "/v1/categories/login", {"limit": {"count": 3, "per": 3600}})
    full = phone()
    assert await sent_of_twelve(full) == 3

    redis.kill()
    assert await sent_of_twelve(phone()) == 3
    assert await sent_of_twelve(full) == 3

    postgres.kill()
    number = phone()
    await race(sites, number)
    answer = await first.http.post("/v1/messages", json=text(number, category="unheard-of"))
    assert problem(answer)[0] == 503

    async def all_counted():
        return await total(sites, "pabal_limits_counted_in_memory_total") >= 12

    await until(all_counted)
    await until(lambda: len(first.received(number)) >= 3)
    assert len(first.received(number)) <= 3 * len(sites)
