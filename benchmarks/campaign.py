"""Campaigns: memory by size, a SIGKILL on the way, a login code's delay, and a cancel's speed.

    python -m benchmarks.campaign [csv] [xlsx] [cancel]

`csv` runs on Kafka with no send role: a consumer here stands in for the senders, and ticks off
each row's id. `xlsx` only checks its files. `cancel` sends to the simulators. Needs Linux.
"""

import asyncio
import signal
import sys
import tempfile
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import xlsxwriter

from pabal.backends import open_store
from pabal.campaigns.plan import Plan
from pabal.consumer import Batch, ParallelConsumer
from pabal.domain.messages import Delivery
from tests.support.services import kafka_server, postgres_server, redis_server
from tests.support.site import cluster_toml, fcm_token, open_site, push
from tests.support.traffic import log_of
from tests.support.waiting import until

CSV_ROWS = (200_000, 2_000_000)
XLSX_ROWS = (100_000, 1_000_000)
CANCELLED_ROWS = 200_000
REPEAT_EVERY = 100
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


def peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [child for each in lists for child in each.read_text().split()]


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
            peak = max([peak, *map(peak_mb, children(site.process.pid))])
        await asyncio.sleep(0.25)
    await uploading
    assert found["state"] == "ready", found
    return path, time.monotonic() - began, peak


async def feed(site, count):
    path, checking, check_peak = await check(site, write_csv(site.folder / "list.csv", count))
    began, started = time.monotonic(), (await site.http.post(f"{path}/start")).json()
    async with open_store(site.settings) as store:
        plan = Plan(await store.campaigns.get(started["id"]))
    wanted, copies = started["report"]["recipients"], bytearray(count + 2)
    decode = msgspec.json.Decoder(Delivery).decode

    async def tick_off(records):
        for record in records:
            message = decode(record.value).message
            row = int(message.content.body.partition("님")[0][1:]) + 1
            assert message.id == plan.message_id(row)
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
        peak = peak_mb(site.process.pid)
        await site.stop(signal.SIGKILL)
        await site.start(*FEEDING_ONLY)
        await seen(wanted)
        senders.stop()
        await running
    missing = sum(not copies[n + 1] for n in range(1, count + 1) if n % REPEAT_EVERY)
    print(
        f"csv  {count:9,} rows: checked in {checking:4.0f} s at {check_peak:3.0f} MB;"
        f" fed in {time.monotonic() - began:4.0f} s at {max(peak, peak_mb(site.process.pid)):3.0f}"
        f" MB; {wanted:,} ids, {missing} missing, {sum(copies) - wanted} appended twice"
    )


async def measure_csv():
    with kafka_server() as kafka, redis_server() as redis, postgres_server() as postgres:
        for count in CSV_ROWS:
            with postgres.database() as database:
                toml = cluster_toml(kafka.address, redis.url, database)
                async with site_with(toml, *FEEDING_ONLY) as site:
                    await feed(site, count)


async def measure_xlsx():
    for count in XLSX_ROWS:
        async with site_with("", *FEEDING_ONLY) as site:
            _, took, peak = await check(site, write_xlsx(site.folder / "list.xlsx", count))
        print(f"xlsx {count:9,} rows: checked in {took:4.0f} s at {peak:3.0f} MB")


async def login_codes(site, label, during):
    """From the request to the vendor, while something else goes on."""
    task, asked = asyncio.ensure_future(during), {}
    while not task.done():
        token = fcm_token()
        asked[token] = time.time()
        await site.send(push({"fcm": token}))
        await asyncio.sleep(0.05)
    await until(lambda: site.received(token))
    received = site.vendors.vendors["fcm"].received
    ms = sorted((each.at - asked[each.token]) * 1000 for each in received if each.token in asked)
    middle, high = ms[len(ms) // 2], ms[len(ms) * 99 // 100]
    print(f"{len(ms):4} login codes, {label:16} median {middle:4.0f} ms, 99th {high:4.0f} ms")
    return task.result()


async def measure_cancel():
    async with site_with() as site:
        file = write_csv(site.folder / "list.csv", CANCELLED_ROWS)
        await site.fate(push({"fcm": fcm_token()}))
        await login_codes(site, "idle:", asyncio.sleep(5))
        path, *_ = await login_codes(site, "during a check:", check(site, file))
        await site.http.post(f"{path}/start")
        await login_codes(site, "during sending:", asyncio.sleep(8))
        asked = time.time()
        (await site.http.post(f"{path}/cancel")).raise_for_status()

        async def cleared():
            now = (await site.http.get(path)).json()
            return now["done"] >= now["queued"] and now

        counts = (await until(cleared, timeout=PATIENCE))["counts"]
        last = max(each.at for each in site.vendors.vendors["fcm"].received)
        print(f"cancel: the last send came {last - asked:.2f} s after the request; {counts}")


def main():
    cases = {"csv": measure_csv, "xlsx": measure_xlsx, "cancel": measure_cancel}
    for name in sys.argv[1:] or cases:
        asyncio.run(cases[name]())


if __name__ == "__main__":
    main()
