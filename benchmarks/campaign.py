"""Campaigns: memory by size, a SIGKILL on the way, and a cancel's speed.

    python -m benchmarks.campaign [--quick] [--only csv xlsx cancel]

`csv` runs on Kafka with no send role: a consumer here stands in for the senders, and ticks off
each row's id. `xlsx` only checks its files. `cancel` sends to the simulators.
"""

import asyncio
import signal
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import xlsxwriter

from benchmarks import results
from benchmarks.rig import arguments, children, peak_megabytes, percentile
from pabal.campaigns.rules import CampaignPlan
from pabal.consumer import Batch, ParallelConsumer
from pabal.domain.shared_records import SharedRecord, decode_deliveries
from tests.support.services import kafka_server, postgres_server, redis_server
from tests.support.site import cluster_toml, fcm_token, open_site, push
from tests.support.store import open_store
from tests.support.traffic import log_of
from tests.support.waiting import until

CSV_ROWS = (200_000, 2_000_000)
XLSX_ROWS = (100_000, 1_000_000)
CANCELLED_ROWS = 200_000
REPEAT_EVERY = 100
QUICK_SHARE = 200
PATIENCE = 3600
REQUEST = {"channel": "push", "lane": "bulk", "body": "#{name}님, 오늘의 쿠폰이 왔어요"}
PROVIDERS = {"android": {"rate": 1000}}  # So that a cancel finds a full queue.
FEEDING_ONLY = "--roles", "api,campaigns"


def rows(count):
    """Each hundredth has the recipient of the row before it."""
    yield "fcm", "name"
    for n in range(1, count + 1):
        who = n - (n % REPEAT_EVERY == 0)
        yield f"{who * 0x9E3779B97F4A7C15 % 2**64:016x}:{'APA91b' * 20}", f"김{n}"


def write_csv(path, count):
    with path.open("w", encoding="cp949") as file:
        file.writelines(f"{to},{name}\n" for to, name in rows(count))
    return path


def write_xlsx(path, count):
    """With every cell a shared string, as Excel would."""
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for number, (to, name) in enumerate(rows(count)):
            sheet.write_string(number, 0, to[:24])
            sheet.write_string(number, 1, name)
    return path


@asynccontextmanager
async def site_with(toml="", *options):
    with tempfile.TemporaryDirectory() as folder:
        async with open_site(Path(folder), toml, start=False, providers=PROVIDERS) as site:
            await site.start(*options)
            yield site
            site.log_file.write_text("")  # Or it would be printed among the figures.


async def check(site, file):
    """The campaign's address, the seconds taken, and the checking process's peak."""

    async def pieces():
        with file.open("rb") as source:
            while piece := source.read(1 << 20):
                yield piece

    path = f"/v1/campaigns/{(await site.http.post('/v1/campaigns', json=REQUEST)).json()['id']}"
    began, peak = time.monotonic(), 0
    uploading = asyncio.create_task(site.http.put(f"{path}/file", content=pieces()))
    while (found := (await site.http.get(path)).json())["state"] in ("draft", "checking"):
        if uploading.done():
            uploading.result().raise_for_status()
        with suppress(OSError, IndexError):  # The child has just ended.
            peak = max([peak, *map(peak_megabytes, children(site.process.pid))])
        await asyncio.sleep(min(0.25, 0.02 + (time.monotonic() - began) / 20))
    await uploading
    assert found["state"] == "ready", found
    return path, time.monotonic() - began, peak


async def feed(site, count):
    path, checking, check_peak = await check(site, write_csv(site.folder / "list.csv", count))
    began, started = time.monotonic(), (await site.http.post(f"{path}/start")).json()
    async with open_store(site.settings) as store:
        plan = CampaignPlan(await store.campaigns.get(started["id"]))
    wanted, copies = started["report"]["recipients"], bytearray(count + 2)

    async def tick_off(records):
        for record in records:
            value = decode_deliveries(record.value)
            for delivery in value.deliveries() if isinstance(value, SharedRecord) else [value]:
                row = int(delivery.message.content.body.partition("님")[0][1:]) + 1
                assert delivery.message.id == plan.message_id(row)
                copies[row] += 1

    async def seen(least):
        await until(lambda: len(copies) - copies.count(0) >= least, timeout=PATIENCE)

    prefix = site.settings.topics.prefix
    async with log_of(site) as log:
        group, topic = log.group(f"{prefix}.send.bulk"), f"{prefix}.send.bulk.android"
        senders = ParallelConsumer(
            group, [topic], tick_off, ordering="unordered", batch=Batch(1000, 0)
        )
        running = asyncio.create_task(senders.run())
        await seen(wanted // 2)
        peak = peak_megabytes(site.process.pid)
        await site.stop(signal.SIGKILL)
        await site.start(*FEEDING_ONLY)
        await seen(wanted)
        senders.stop()
        await running
    missing = sum(not copies[n + 1] for n in range(1, count + 1) if n % REPEAT_EVERY)
    return _checked("CSV", count, checking, check_peak) | {
        "Feeding, s": time.monotonic() - began,
        "Feeding, peak MB": max(peak, peak_megabytes(site.process.pid)),
        "Missing": missing,
        "Appended twice": sum(copies) - wanted,
    }


def _checked(kind, count, seconds, peak):
    return {"File": kind, "Rows": count, "Checking, s": seconds, "Checking, peak MB": peak}


async def measure_csv(share):
    found = []
    with kafka_server() as kafka, redis_server() as redis, postgres_server() as postgres:
        for count in CSV_ROWS:
            with postgres.database() as database:
                toml = cluster_toml(kafka.address, redis.url, database)
                async with site_with(toml, *FEEDING_ONLY) as site:
                    found.append(await feed(site, count // share))
    return found


async def measure_xlsx(share):
    found = []
    for count in (count // share for count in XLSX_ROWS):
        async with site_with("", *FEEDING_ONLY) as site:
            _, *cost = await check(site, write_xlsx(site.folder / "list.xlsx", count))
        found.append(_checked("xlsx", count, *cost))
    return found


async def login_codes(site, label, during):
    """What `during` gives, and a row for the time from request to vendor meanwhile."""
    task, asked = asyncio.ensure_future(during), {}
    while not task.done():
        token = fcm_token()
        asked[token] = time.time()
        await site.send(push({"fcm": token}))
        await asyncio.sleep(0.05)
    await until(lambda: site.received(token))
    received = site.vendors.vendors["fcm"].received
    ms = [(each.at - asked[each.token]) * 1000 for each in received if each.token in asked]
    row = {"What": f"Login codes, {label}", "Count": len(ms)}
    return task.result(), row | {"p50, ms": percentile(ms, 50), "p99, ms": percentile(ms, 99)}


async def measure_cancel(share):
    async with site_with() as site:
        file = write_csv(site.folder / "list.csv", max(CANCELLED_ROWS // share, 20_000))
        await site.fate(push({"fcm": fcm_token()}))
        _, idle = await login_codes(site, "idle", asyncio.sleep(5))
        (path, *_), checking = await login_codes(site, "during a check", check(site, file))
        await site.http.post(f"{path}/start")
        _, sending = await login_codes(site, "during sending", asyncio.sleep(8))
        asked = time.time()
        (await site.http.post(f"{path}/cancel")).raise_for_status()

        async def cleared():
            now = (await site.http.get(path)).json()
            return now["done"] == now["total"]

        await until(cleared, timeout=PATIENCE)
        last = max(each.at for each in site.vendors.vendors["fcm"].received)
    cancel = {"What": "The last send after a cancel", "Once, ms": (last - asked) * 1000}
    return [idle, checking, sending, cancel]


def main():
    cases = {"csv": measure_csv, "xlsx": measure_xlsx, "cancel": measure_cancel}
    options = arguments(__doc__, *cases)
    for name in options.only:
        found = asyncio.run(cases[name](QUICK_SHARE if options.quick else 1))
        results.publish(f"campaign-{name}", found)


if __name__ == "__main__":
    main()
