"""An installation of Pabal as an operator has it: a settings file and real `pabal` processes."""

import asyncio
import itertools
import json
import secrets
import signal
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager, suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families

from pabal.settings import load_settings
from pabal.simulator import Simulators, faults
from pabal.simulator.simulators import as_toml
from tests.support.services import free_port
from tests.support.store import open_store
from tests.support.waiting import until

BACK_ENDS = ["embedded", "cluster"]
PABAL = [sys.executable, "-m", "pabal"]
PUSH = {"android": {}, "ios": {}}
QUICK_RETRIES = """
[receipts]
window = {window}
[lanes.realtime]
first_delay = 0.05
max_delay = 0.5
{lane}
[lanes.bulk]
first_delay = 0.05
max_delay = 0.5
{lane}
{bulk}
"""


def cluster_toml(kafka, redis_url, postgres_url, partitions=1):
    return f"""
[kafka]
"bootstrap.servers" = "{kafka}"
[redis]
url = "{redis_url}"
[database]
url = "{postgres_url}"
[topics]
prefix = "test-{secrets.token_hex(4)}"
partitions = {partitions}
"""


def push(to, n=None, **fields):
    """A request to one recipient. Checkers know it by `n`."""
    data = {} if n is None else {"data": {"n": str(n)}}
    return {"channel": "push", "to": [to], "title": "Order", "body": "On its way", **data, **fields}


def text(to, n=0, **fields):
    to = {"phone": to} if isinstance(to, str) else to
    return {"channel": "sms", "to": [to], "body": f"인증번호 [n={n}]", **fields}


_subscribers = itertools.count(1)


def phone(carrier="skt"):
    """A new number. The simulators tell its carrier by the last digit."""
    return f"+82102{next(_subscribers):06}{ {'skt': 0, 'kt': 5, 'lgu': 8}[carrier] }"


def apns_token():
    return secrets.token_hex(32)


def fcm_token():
    return f"fcm:{secrets.token_urlsafe(100)}"


class Site:
    fork_server = None
    """Set under pytest, where it makes `start` quicker."""

    def __init__(self, folder, vendors, toml, providers):
        self.folder = folder
        self.vendors = vendors
        self.config = folder / "pabal.toml"
        self.log_file = folder / "pabal.log"
        self.url = f"http://127.0.0.1:{free_port()}"
        self.http = httpx.AsyncClient(base_url=self.url, timeout=60, trust_env=False)
        self.process = None
        self.command = PABAL
        tables = vendors.providers(*providers)
        tables = as_toml({name: tables[name] | keys for name, keys in providers.items()})
        addresses = f'listen = "{self.url[7:]}"\npublic_url = "{self.url}"'
        self.config.write_text(f"{addresses}\n{toml}\n{tables}")
        for name in providers.keys() & {"solapi", "nhn"}:
            vendors.vendors[name].inject(faults.Webhook(f"{self.url}/receipts/{name}"))

    @property
    def settings(self):
        return load_settings(self.config, {})

    async def create_key(self, name, *scopes):
        async with open_store(self.settings) as store:
            await store.migrate()
            _, secret = await store.keys.create(name, scopes)
        return {"Authorization": f"Bearer {secret}"}

    async def start(self, *options):
        arguments, forks = ["serve", "--config", self.config, *options], self.fork_server
        with self.log_file.open("ab") as log:
            if forks and self.command == forks.COMMAND and forks.has_current_environment():
                self.process = await asyncio.to_thread(forks.start, arguments, self.log_file)
            else:
                self.process = subprocess.Popen([*self.command, *arguments], stdout=log, stderr=log)
        await until(self._serving, timeout=90)

    async def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return await self.exit_code()

    async def exit_code(self):
        await until(lambda: self.process.poll() is not None, timeout=60)
        return self.process.returncode

    async def pabal(self, *arguments):
        """Runs a command to its end, without stopping the simulators on this loop."""
        command = [*self.command, *arguments, "--config", self.config]
        return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)

    async def call(self, method, path, body=None, **options):
        """The JSON of the answer to a request under `/v1/`, which must succeed."""
        answer = await self.http.request(method, f"/v1/{path}", json=body, **options)
        assert answer.is_success, f"{method} {path}: {answer.text}"
        return answer.json() if answer.content else None

    async def send(self, *requests, **headers):
        """The ids of requests that must be accepted."""
        answer = await self.http.post(
            "/v1/messages/batch", json={"messages": requests}, headers=headers
        )
        assert answer.status_code == 202, answer.text
        return answer.json()["ids"]

    async def register(self, user, **device):
        answer = await self.http.post(f"/v1/users/{user}/devices", json=device)
        assert answer.status_code == 204, answer.text

    async def timeline(self, message_id, when=lambda message: message["final"]):
        async def reached():
            answer = await self.http.get(f"/v1/messages/{message_id}")
            assert answer.status_code in (200, 503), answer.text
            return answer.status_code == 200 and when(answer.json()) and answer.json()

        return await until(reached, timeout=90)

    async def fate(self, request):
        [message_id] = await self.send(request)
        return await self.timeline(message_id)

    def received(self, token):
        """What the vendors got for one device."""
        vendors = self.vendors.vendors.values()
        return [push for vendor in vendors for push in vendor.received if push.token == token]

    async def metric(self, name, **labels):
        """The sum over its other labels."""
        lines = (await self.http.get("/metrics")).text.splitlines(keepends=True)
        families = text_string_to_metric_families("".join(x for x in lines if x.startswith(name)))
        samples = [s for family in families for s in family.samples if s.name == name]
        return sum(s.value for s in samples if labels.items() <= s.labels.items())

    async def follows(self, channel, weights):
        """Waits until the senders have these weights."""

        async def in_force():
            name = "pabal_route_weight"
            return {
                p: await self.metric(name, channel=channel, provider=p) for p in weights
            } == weights

        await until(in_force)

    async def reaches(self, metric, least):
        return await self.metric(metric) >= least

    def logs(self):
        """Every line must be JSON."""
        return [json.loads(line) for line in self.log_file.read_text().splitlines()]

    async def _serving(self):
        assert self.process.poll() is None, self.log_file.read_text()
        with suppress(httpx.TransportError):
            return (await self.http.get("/healthz")).is_success


@asynccontextmanager
async def open_site(folder, toml="", lane="", start=True, providers=PUSH, window=60, bulk=""):
    """With an admin key on its client, and retries quick enough for a test.

    `providers` names the simulators to use, each with any further settings.
    `lane` has settings for the realtime and bulk lanes, and `bulk` for the latter alone.
    """
    async with Simulators(folder / "vendors") as vendors:
        toml += QUICK_RETRIES.format(lane=lane, bulk=bulk, window=window)
        site = Site(folder, vendors, toml, providers)
        try:
            site.http.headers.update(await site.create_key("tests", "admin"))
            if start:
                await site.start()
            yield site
        finally:
            await site.http.aclose()
            if site.process:
                await site.stop(signal.SIGKILL)
                print(site.log_file.read_text()[-10_000:])  # Shown if the test fails.


@asynccontextmanager
async def open_site_on(back_end, request, folder, partitions=1, **options):
    """On the embedded files, or on the Kafka, Redis and PostgreSQL that all tests share."""
    with ExitStack() as stack:
        toml = ""
        if back_end == "cluster":
            database = stack.enter_context(request.getfixturevalue("shared_postgres").database())
            redis_url = request.getfixturevalue("shared_redis").url
            toml = cluster_toml(request.getfixturevalue("kafka"), redis_url, database, partitions)
        async with open_site(folder, toml, **options) as site:
            yield site
