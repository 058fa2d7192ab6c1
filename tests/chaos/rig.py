"""An installation to break: servers, simulators, Pabal's processes, and traffic through them."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from random import Random

import httpx

from pabal.settings import load_settings
from pabal.simulator import Simulators, faults
from tests.chaos.fleet import Fleet
from tests.chaos.ledger import Ledger
from tests.chaos.people import People
from tests.chaos.traffic import ALIMTALK, NOT_IN_USE, Traffic
from tests.support.services import postgres_server, redis_server
from tests.support.services.kafka import kafka_cluster
from tests.support.services.relay import relay_to
from tests.support.simulators import simulator_process
from tests.support.store import open_store

SESSION_TIMEOUT = 6
CONCURRENCY = 200
TIME_LIMIT = 5
LATENCY = 0.05

_LANE = f"""
concurrency = {CONCURRENCY}
time_limit = {TIME_LIMIT}
first_delay = 0.5
max_delay = 4
"""
_SETTINGS = f"""
[lanes.realtime]{_LANE}
[lanes.bulk]{_LANE}
[lanes.ad]{_LANE}
[callbacks]
time_limit = 4
[receipts]
window = 20
[ads]
sender_name = "가게"
[alerts]
name = "chaos"
interval = 1
open_after = 3
close_after = 2
stall = 15
window = 20
"""
_CLUSTER = """
[kafka]
"bootstrap.servers" = "{kafka}"
"session.timeout.ms" = {session}
"fetch.wait.max.ms" = 500
[redis]
url = "{redis}"
[database]
url = "{database}"
[topics]
prefix = "{prefix}"
partitions = 2  # Each busy one costs the brokers a request, and they share the cores.
"""


@dataclass
class Servers:
    """What outlasts a seed. So do the topics under `prefix`, which are slow to make."""

    kafka: object
    postgres: object
    generation: int = 1

    @property
    def prefix(self):
        return f"chaos-{self.generation}"

    def abandon_topics(self):
        """After a failed seed, whose leftovers the next one must not meet."""
        self.generation += 1
        self.kafka.start()
        self.postgres.start()
        self.kafka.delete_topics()


@contextmanager
def open_servers(brokers):
    with kafka_cluster(brokers) as kafka, postgres_server() as postgres:
        yield Servers(kafka, postgres)


@dataclass
class Excuses:
    """All that may cause a repeat, in epoch seconds. See `check_bounded_repeats`."""

    crashes: list = field(default_factory=list)
    """Taken just before each kill or freeze of a Pabal process."""
    thaws: list = field(default_factory=list)
    """Taken just before each frozen process is let go on."""
    cuts: list = field(default_factory=list)
    """(vendor, time): a simulator dropped connections, and with them answers that it had given."""
    marks_away: list = field(default_factory=list)
    """(from, until): Redis could not read or write, so `realtime` went on unchecked."""
    marks_lost: list = field(default_factory=list)
    """(written since, lost from, until): Redis forgot these marks."""


class Rig:
    """What a fault can reach. On the embedded files, `kafka`, `postgres` and `redis` are None."""

    def __init__(self, folder, seed, servers, redis, simulators, processes):
        self.folder = folder
        self.random = Random(seed)
        self.kafka = servers and servers.kafka
        self.postgres = servers and servers.postgres
        self.redis = redis
        self.simulators = simulators
        self.excuses = Excuses()
        self.config = folder / "pabal.toml"
        self.fleet = Fleet(folder, self.config, processes)
        self.http = httpx.AsyncClient(timeout=60, trust_env=False)
        self.people = People(self.call)
        self.traffic = Traffic(self.http, self.fleet, self.people, seed)
        self.workloads = []
        self.settings = self.store = self.ledger = self.database_relay = None

    async def request(self, method, path, **options):
        """A request to the API that must succeed, as an admin."""
        answer = await self.http.request(method, self.fleet.serving[0].url + path, **options)
        assert answer.is_success, answer.text
        return answer

    async def call(self, method, path, body=None):
        """A `request` with a JSON body. Gives the answer's JSON."""
        answer = await self.request(method, path, json=body)
        return answer.content and answer.json()

    async def inject(self, fault, vendor=None):
        """Takes a value of `pabal.simulator.faults`. With no `vendor`, it strikes them all."""
        await asyncio.to_thread(self.simulators.inject, fault, vendor)

    async def heal(self):
        """Leaves only the numbers that are not in use."""
        await asyncio.to_thread(self.simulators.heal, None)
        # At every vendor, or the others would seem to be worse than the one that reaches them.
        for vendor in (*ALIMTALK["alimtalk"], "twilio"):
            await self.inject(faults.DeadTokens(set(NOT_IN_USE)), vendor)

    async def alerts(self):
        """All that Opsgenie has heard of, as (subject, opened_at, closed_at or None)."""
        heard = await asyncio.to_thread(self.simulators.alerts)
        return [(each.alias.partition(":")[2], each.opened_at, each.closed_at) for each in heard]

    async def _install(self, stack, toml):
        url = f"http://127.0.0.1:{self.fleet.ports[0]}"
        vendors = self.simulators.providers_toml(*Simulators.ALL) + self.simulators.receiver_toml()
        self.config.write_text(f'public_url = "{url}"\n{toml}{_SETTINGS}{vendors}')
        self.settings = load_settings(self.config, {})
        self.store = await stack.enter_async_context(open_store(self.settings))
        self.ledger = Ledger(self.store, TIME_LIMIT)
        await self.store.migrate()
        _, secret = await self.store.keys.create("chaos", ["admin"])
        self.http.headers["Authorization"] = f"Bearer {secret}"
        await self.heal()
        for vendor, template in ALIMTALK["alimtalk"].items():
            await self.inject(faults.Webhook(f"{url}/receipts/{vendor}"), vendor)
            await self.inject(faults.AlimTalkTemplate(template, ALIMTALK["body"]), vendor)
        for workload in self.workloads:
            await workload.install(stack)
        await self.fleet.start_all()
        await self.call("PUT", "/v1/templates/chaos", ALIMTALK)
        await self.people.register()


@asynccontextmanager
async def open_rig(
    folder,
    seed,
    servers=None,
    *,
    redis=None,
    relayed_database=False,
    processes=3,
    toml="",
    keep=2_000_000,
    workloads=(),
):
    """A running installation, with no traffic yet. Without `servers` it is embedded.

    `redis` holds the arguments of `redis_server`. `toml` goes first in the settings file.
    `workloads` are classes, which `run_faults` runs beside the mix.
    """
    folder.mkdir(parents=True, exist_ok=True)
    async with AsyncExitStack() as stack:
        simulators = stack.enter_context(
            simulator_process(folder / "vendors", latency=LATENCY, seed=seed, keep=keep)
        )
        state = relay = None
        if servers:
            state = stack.enter_context(redis_server(**redis or {}))
            if relayed_database:
                relay = stack.enter_context(relay_to(servers.postgres.port))
            toml += _CLUSTER.format(
                kafka=servers.kafka.address,
                session=SESSION_TIMEOUT * 1000,
                redis=state.url,
                database=stack.enter_context(servers.postgres.database(relay)),
                prefix=servers.prefix,
            )
        rig = Rig(folder, seed, servers, state, simulators, processes if servers else 1)
        rig.database_relay = relay
        rig.workloads = [workload(rig) for workload in workloads]
        stack.push_async_callback(rig.http.aclose)
        stack.callback(rig.fleet.close)
        await rig._install(stack, toml)
        yield rig
