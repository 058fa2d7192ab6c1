"""Real services, a fast vendor and `pabal` processes on loopback, and ways to watch them.

Linux only, since it reads /proc.
"""

import argparse
import asyncio
import math
import os
import signal
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain, starmap
from pathlib import Path
from types import SimpleNamespace

from benchmarks import peers
from benchmarks.vendor import Vendor
from pabal.consent.rules import ConsentLevel
from pabal.consent.tables import consents, subject_of
from pabal.domain.messages import DEFAULT_APP
from pabal.infra.sql.columns import digest
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.postgres import Postgres
from pabal.infra.sql.sqlite import Sqlite
from pabal.users.device_store import device_id
from pabal.users.tables import devices
from tests.support.services import kafka_server, postgres_server, redis_server
from tests.support.site import Site, cluster_toml

BATCH = 1000
"""The most recipients that a request takes."""


class Rig:
    def __init__(self, kafka, redis, postgres, vendor):
        self.kafka = kafka
        self.redis = redis
        self.postgres = postgres
        self.vendor = vendor

    @asynccontextmanager
    async def site(self, toml="", partitions=1, simulators=None, embedded=False):
        """Not yet started, on topics and a database of its own, with an admin key on its client.

        Pushes go to the fast vendor, and texts and email to the `simulators` process.
        `async with site.another()` gives a site for a further process of the same installation.
        """
        tables = self.vendor.providers()
        if simulators:
            tables |= simulators.providers("solapi", "nhn", "twilio", "mail", "web")
        with nullcontext() if embedded else self.postgres.database() as database:
            if database:
                toml += cluster_toml(self.kafka.address, self.redis.url, database, partitions)
            async with _site(toml, tables, simulators) as site:
                site.http.headers.update(await site.create_key("bench", "admin"))
                site.another = partial(_site, toml, tables)
                yield site

    async def taken(self, count, timeout=300):
        """Waits until the fast vendor has taken so many pushes in all."""
        await slowly_until(lambda: self.vendor.accepted() >= count, timeout)


@asynccontextmanager
async def _site(toml, tables, simulators=None):
    def simulator(name):
        return SimpleNamespace(inject=lambda fault: simulators.inject(fault, name))

    vendors = SimpleNamespace(
        providers=lambda *_: tables, vendors={n: simulator(n) for n in tables}
    )
    toml = toml if "[ads]\n" in toml else f"{toml}\n[ads]\n"
    toml = toml.replace("[ads]\n", '[ads]\nsender_phone = "1588-1234"\n')
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder), vendors, toml, {name: {} for name in tables})
        try:
            yield site
        except Exception as error:
            if site.process:
                error.add_note(site.log_file.read_text()[-3000:])
            raise
        finally:
            await site.http.aclose()
            if site.process:
                await site.stop(signal.SIGKILL)


@contextmanager
def open_rig(postgres_settings=None, **vendor_options):
    with (
        kafka_server() as kafka,
        redis_server(settings={"appendonly": "no"}) as redis,
        postgres_server({"fsync": "on", **(postgres_settings or {})}) as postgres,
        tempfile.TemporaryDirectory() as folder,
        Vendor(Path(folder), **vendor_options) as vendor,
    ):
        yield Rig(kafka, redis, postgres, vendor)


def arguments(description, *parts):
    """`--quick`, and which of the benchmark's `parts` to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="the smallest sizes, once")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    return parser.parse_args()


def pushes(to, lane="bulk", **fields):
    content = {"title": peers.TITLE, "body": peers.BODY, "data": peers.DATA, "ttl": peers.TTL}
    return {"channel": "push", "lane": lane, "to": list(to), **content, **fields}


def to_token(n):
    return {"fcm": peers.fcm_token(n)}


def to_user(n):
    return {"user": f"user-{n}"}


async def post(site, numbers, recipient=to_token, request=pushes):
    """One message for each number, in full batches."""
    for start in range(0, len(numbers), BATCH):
        await site.send(request([recipient(n) for n in numbers[start : start + BATCH]]))


async def fill(site, table, rows):
    """Straight into the store, since the API would take longer than the benchmark."""

    def insert(connection):
        database.backend.insert(connection, table, rows)
        connection.exec_driver_sql(f"ANALYZE {table.name}")

    given, folder = site.settings.database, site.settings.data_dir
    database = Database(Postgres(given.url) if given else Sqlite(folder / "store.db"))
    try:
        await database.run(Workload.CHANGES, insert, time_limit=300)
    finally:
        await database.close()


async def fill_devices(site, users, second=0):
    """How many it made: `to_token(n)` for each `to_user(n)`, and another for each `second`-th."""
    twice = range(0, users, second) if second else ()
    pairs = chain(((n, n) for n in range(users)), ((n, users + n) for n in twice))
    await fill_tokens(site, ((to_user(n)["user"], peers.fcm_token(m)) for n, m in pairs))
    return users + len(twice)


async def fill_tokens(site, users_and_tokens, kind="fcm"):
    def row(user, token):
        ids = device_id(DEFAULT_APP, kind, token), digest(DEFAULT_APP, user)
        given = *ids, DEFAULT_APP, user, kind, token, now
        return given + (None,) * (len(devices.columns) - len(given))

    now = time.time()
    await fill(site, devices, starmap(row, users_and_tokens))


async def fill_consents(site, tokens):
    """To advertisements by push, at any hour."""
    subjects = sorted(subject_of(DEFAULT_APP, "push", token, is_user=False) for token in tokens)
    await fill(
        site, consents, ((subject, int(ConsentLevel.ANY_TIME), 0.0, "") for subject in subjects)
    )


async def slowly_until(condition, timeout=300, pause=0.05):
    """For a `condition` that blocks, or that costs the watched something."""
    async with asyncio.timeout(timeout):
        while not await asyncio.to_thread(condition):
            await asyncio.sleep(pause)


async def ended(site, count, timeout=300):
    """Waits until this process has written so many final statuses to history."""
    pause = 0.02
    async with asyncio.timeout(timeout):
        while not await site.reaches("pabal_deliveries_ended_total", count):
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, 0.25)  # A scrape takes the process's time too.


def cpu_seconds(pid):
    """With its threads and its descendants, those that have ended too."""
    own = time.clock_gettime(~pid << 3 | 2)  # As clock_getcpuclockid has it.
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    seconds = own + (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    for child in children(pid):
        with suppress(OSError):  # It has just ended.
            seconds += cpu_seconds(child)
    return seconds


def children(pid):
    found = []
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):
            found += map(int, (thread / "children").read_text().split())
    return found


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def progress(row):
    """For whoever waits. The tables go to standard output."""
    print(time.strftime("%X"), row, file=sys.stderr, flush=True)
    return row


def percentile(values, percent):
    """By nearest rank."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]
