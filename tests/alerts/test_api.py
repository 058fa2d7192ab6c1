"""Faults, and what an Opsgenie simulator hears of them."""

import asyncio
import copy
import re
import signal
from contextlib import asynccontextmanager, suppress

import httpx
import pytest
import pytest_asyncio

from pabal.framework.backlog import stages_of
from pabal.simulator import faults
from pabal.simulator.opsgenie import JSM_PREFIX
from tests.support.services import free_port, kafka_server, postgres_server, redis_server
from tests.support.site import cluster_toml, fcm_token, open_site, phone, push, text
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")

QUICK = """
[alerts]
name = "test"
runbook_url = "https://wiki.example/runbook"
interval = 0.25
open_after = {open_after}
close_after = 0.5
window = 30
sample = 10
[alerts.oldest_message]
realtime = {oldest}
"""


def alerting(site, prefix="", open_after=0.5, oldest=1):
    with site.config.open("a") as config:
        config.write(QUICK.format(open_after=open_after, oldest=oldest))
        config.write(site.vendors.receiver_toml(prefix))


def heard(site, subject):
    return [alert for alert in site.vendors.opsgenie.alerts if alert.alias == f"test:{subject}"]


async def opened(site, subject):
    [alert] = await until(lambda: [a for a in heard(site, subject) if not a.closed_at], timeout=90)
    return alert


async def closed(alert):
    await until(lambda: alert.closed_at, timeout=90)


async def shown(site):
    return (await site.http.get("/v1/alerts")).json()["items"]


async def mentions(site, words):
    return any(words in detail for alert in await shown(site) for detail in alert["details"])


async def shows_open(site, subject):
    return any(each["subject"] == subject and not each["closed_at"] for each in await shown(site))


async def shows_realtime_behind(site):
    """A slow look at the log gives no figures."""
    lanes = (await site.http.get("/v1/lanes")).json().get("items", [])
    return any(
        lane["lane"] == "realtime" and lane["backlog"] and (lane["oldest_age"] or 0) > 2
        for lane in lanes
    )


@asynccontextmanager
async def traffic(site, request):
    async def keep_sending():
        while True:
            await site.send(*(request() for _ in range(5)))
            await asyncio.sleep(0.1)

    sending = asyncio.create_task(keep_sending())
    try:
        yield
    finally:
        sending.cancel()
        with suppress(asyncio.CancelledError):
            await sending


@asynccontextmanager
async def another_process(site):
    other = copy.copy(site)
    other.url = f"http://127.0.0.1:{free_port()}"
    other.config = site.folder / "other.toml"
    other.config.write_text(site.config.read_text().replace(site.url[7:], other.url[7:], 1))
    options = {"headers": site.http.headers, "timeout": 60, "trust_env": False}
    async with httpx.AsyncClient(base_url=other.url, **options) as other.http:
        try:
            await other.start()
            yield other
        finally:
            await other.stop(signal.SIGKILL)


async def is_judge(site):
    return await site.metric("pabal_alerts_judged_timestamp_seconds") > 0


@pytest.fixture(scope="module")
def servers():
    with kafka_server() as kafka, redis_server() as redis, postgres_server() as postgres:
        yield {"kafka": kafka, "redis": redis, "database": postgres}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def pair(servers, tmp_path_factory):
    """Two processes with every role, on back ends of their own. The first is the judge."""
    toml = cluster_toml(servers["kafka"].address, servers["redis"].url, servers["database"].url, 2)
    options = {"providers": {"solapi": {}}, "start": False, "lane": "attempts = 1000"}
    async with open_site(tmp_path_factory.mktemp("pair"), toml, **options) as site:
        alerting(site, open_after=2, oldest=3)
        await site.start()
        async with another_process(site) as other:
            await until(lambda: is_judge(site))
            yield site, other


async def test_every_stage_that_runs_would_be_missed(pair):
    site, _ = pair
    page = (await site.http.get("/metrics")).text
    running = re.findall(r'pabal_consumer_running\{group="[^.]+\.(.*)"', page)
    # Request topics are optional, so their consumer is in no group until one exists.
    assert set(running) - {"requests"} == set(stages_of(site.settings))


async def test_a_vendor_outage_is_one_alert_however_many_see_it(pair):
    site, other = pair
    lanes = iter(["realtime", "bulk"] * 10_000)
    async with traffic(site, lambda: text(phone(), lane=next(lanes))):
        for process in pair:
            await until(lambda process=process: process.reaches("pabal_attempts_total", 1))
        earlier = len(site.vendors.opsgenie.alerts)
        site.vendors.solapi.inject(faults.Answer(503))
        alert = await opened(site, "vendor:solapi")
        await until(lambda: mentions(other, "The realtime lane is late"))
        for process in pair:
            await until(lambda process=process: process.reaches("pabal_breaker_open", 1))
        assert await site.metric("pabal_alerts_open", subject="vendor:solapi") == 1
        await until(lambda: shows_realtime_behind(other))
        site.vendors.solapi.heal()
        await closed(alert)
    assert site.vendors.opsgenie.alerts[earlier:] == [alert]
    assert (alert.count, alert.created.priority) == (1, "P1")
    assert alert.created.message == "[test] The vendor solapi is failing"
    assert "https://wiki.example/runbook#" in alert.created.description


@pytest.mark.parametrize("back_end", ["redis", "kafka"])
async def test_an_alert_goes_out_when_a_back_end_is_what_broke(pair, servers, back_end):
    site, other = pair
    servers[back_end].kill()
    try:
        alert = await opened(site, back_end)
        await until(lambda: shows_open(other, back_end))
    finally:
        await asyncio.to_thread(servers[back_end].start)
    await closed(alert)
    assert await is_judge(site)
    assert alert.count == 1
    assert f"runbook#{back_end}-away" in alert.created.description


async def test_evictions_open_an_alert(pair, servers):
    site, _ = pair
    redis = servers["redis"]
    redis.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "8mb")
    for number in range(40):
        redis.call("SETRANGE", f"filler-{number}", "300000", "x")
    redis.call("CONFIG", "SET", "maxmemory", "0")
    alert = await opened(site, "redis")
    assert "evicting" in alert.created.message


async def test_an_alert_for_the_database_is_closed_by_the_successor_of_a_dead_judge(pair, servers):
    site, other = pair
    servers["database"].kill()
    alert = await opened(site, "database")
    await site.stop(signal.SIGKILL)
    await until(lambda: is_judge(other))
    assert await other.metric("pabal_alerts_open", subject="database") == 1
    await asyncio.to_thread(servers["database"].start)
    await closed(alert)
    assert heard(site, "database") == [alert]
    assert servers["database"].password not in repr(site.vendors.opsgenie.received)


async def test_a_restart_closes_an_alert_only_once_calls_succeed(tmp_path):
    async with open_site(tmp_path, start=False) as site:
        alerting(site, JSM_PREFIX)
        await site.start()
        site.vendors.opsgenie.inject(faults.Answer(503, count=2))
        site.vendors.fcm.inject(faults.Answer(403, "PERMISSION_DENIED"))
        token = fcm_token()
        await site.send(push({"fcm": token}))
        alert = await opened(site, "vendor:android")
        assert alert.created.message == "[test] The vendor android refuses our account"
        assert token not in repr(site.vendors.opsgenie.received)

        await site.stop(signal.SIGTERM)
        site.vendors.fcm.heal()
        await site.start()
        first_round = await until(lambda: site.metric("pabal_alerts_judged_timestamp_seconds"))
        await until(lambda: site.reaches("pabal_alerts_judged_timestamp_seconds", first_round + 1))
        # A slow start may have opened another, for a late lane.
        ours = [each for each in await shown(site) if each["subject"] == "vendor:android"]
        assert [each["closed_at"] for each in ours] == [None]
        await site.send(push({"fcm": token}))
        await closed(alert)
        assert alert.count == 1


async def test_with_no_receiver_a_silent_stage_is_logged_and_shown(tmp_path):
    async with open_site(tmp_path, QUICK.format(open_after=0.5, oldest=1), start=False) as site:
        await site.start("--roles", "api,history,alerts")
        await site.send(push({"fcm": fcm_token()}))
        await until(lambda: mentions(site, "The realtime lane is late"))
        [alert] = await shown(site)
        assert alert["runbook"] == "https://wiki.example/runbook#stage-silent"
        assert alert["details"][0] == "Nothing runs send.realtime (lag 1)."
        [line] = [line for line in site.logs() if line["event"] == "an alert opened"]
        assert line["alert"] == alert["id"]
