"""`pabal plan`'s estimates beside what a load through a running platform really takes."""

import asyncio
import json
import secrets
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from pabal.domain.messages import Lane
from pabal.operations import sizing
from pabal.operations.redis_memory import measure_costs
from pabal.operations.sizing import Load
from tests.support.services import kafka_server, postgres_server, redis_server
from tests.support.site import Site, cluster_toml, open_site, push
from tests.support.waiting import until

_USERS = 10
_WARM_UP = 50
_AT_ONCE = 8
_FCM_TOKEN_BYTES = 122  # 163 characters, as real ones have.
_TABLE_BYTES = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"


class Case(NamedTuple):
    """Every request has a key of its caller's."""

    requests: int
    batch: int
    devices: int
    lane: Lane = "bulk"
    own_text: bool = False
    to_users: bool = True

    @property
    def load(self) -> Load:
        """A day's traffic, all of which is still alive at its end."""
        rate = self.requests * self.batch / 3600
        shape = {name: getattr(self, name) for name in self._fields if name != "requests"}
        return Load(rate, ttl=3600, keyed=1, hours_a_day=1, **shape)


class Usage(NamedTuple):
    redis: float
    kafka: float
    database: float


CASES = [
    Case(10, 1000, 1),
    Case(10, 1000, 1, to_users=False),
    Case(5, 1000, 1, own_text=True),
    Case(3, 1000, 3),
    Case(150, 20, 1),
    Case(300, 5, 1),
    Case(3, 1000, 1, "realtime"),
    Case(800, 1, 1, "realtime"),
    Case(400, 1, 3, "realtime"),
]


async def estimated(redis_url: str | None, load: Load) -> int:
    costs = await measure_costs(redis_url, load) if redis_url else sizing.usual_costs(load)
    return sizing.plan_for(load, costs).redis.total_bytes


async def used(site: Site, redis: Any, kafka: Any, case: Case) -> Usage:
    """The growth of each store. Redis's is what emptying it frees, so buffers do not count."""
    users = [secrets.token_hex(5) for _ in range(_USERS)]
    for user in users:
        for _ in range(case.devices):
            await site.register(user, fcm=secrets.token_urlsafe(_FCM_TOKEN_BYTES))
    nodes = getattr(redis, "nodes", [redis])
    await _send(site, users, case._replace(requests=1, batch=_WARM_UP))
    _empty(nodes)
    log, tables = kafka_bytes(site, kafka), database_bytes(site)
    await _send(site, users, case)
    return Usage(_empty(nodes), kafka_bytes(site, kafka) - log, database_bytes(site) - tables)


async def _send(site: Site, users: list[str], case: Case) -> None:
    """Returns when every delivery is in history, and so has its mark."""
    numbers = iter(range(case.requests))
    goal = await _endings(site) + case.requests * case.batch * case.devices
    padding = case.load.content_bytes - len(json.dumps({"title": "Order", "body": ""}))

    def recipient(number: int) -> dict[str, Any]:
        variables = {"variables": {"code": secrets.token_hex(4)}} if case.own_text else {}
        if case.to_users:
            return {"user": users[number % len(users)]} | variables
        return {"fcm": secrets.token_urlsafe(_FCM_TOKEN_BYTES)} | variables

    async def caller() -> None:
        for number in numbers:
            to = [recipient(number + n) for n in range(case.batch)]
            body = "x" * (padding - 8) + ("#{code}" if case.own_text else "x" * 8)
            request = push({}, lane=case.lane, ttl=3600, body=body) | {"to": to}
            await until(partial(_accepted, site, request, secrets.token_hex(8)))

    async def all_ended() -> bool:
        return await _endings(site) >= goal

    await asyncio.gather(*(caller() for _ in range(_AT_ONCE)))
    await until(all_ended, timeout=170)


async def _accepted(site: Site, request: dict[str, Any], key: str) -> bool:
    """A busy machine may answer 503, and the key makes it safe to ask again."""
    answer = await site.http.post("/v1/messages", json=request, headers={"Idempotency-Key": key})
    assert answer.status_code in (202, 503), answer.text
    return answer.is_success


async def _endings(site: Site) -> int:
    stats = (await site.http.get("/v1/stats", params={"by": ""})).json()
    return sum(sum(group["endings"].values()) for group in stats["totals"])


def _empty(nodes: list[Any]) -> int:
    freed = 0
    for node in nodes:
        read = "redis.call('INFO', 'memory'):match('used_memory:(%d+)')"
        script = f"local before = {read} redis.call('FLUSHALL', 'SYNC') return before - {read}"
        freed += node.call("EVAL", script, 0)
    return freed


def kafka_bytes(site: Site, kafka: Any) -> int:
    segments = kafka.folder.glob(f"data/{site.settings.topics.prefix}.*/*.log")
    return sum(segment.stat().st_size for segment in segments)


def database_bytes(site: Site) -> int:
    with psycopg.connect(site.settings.database.url) as connection:
        return connection.execute(_TABLE_BYTES).fetchall()[0][0]


async def _compare(redis: Any, kafka: Any, database: str, folder: Path) -> None:
    toml = cluster_toml(kafka.address, redis.url, database)
    async with open_site(folder, toml, providers={"android": {}}) as site:
        for case in CASES:
            load, messages = case.load, case.requests * case.batch
            real = await used(site, redis, kafka, case)
            print(case)
            _row("Redis, measured costs", await estimated(redis.url, load), real.redis)
            _row("Redis, usual costs", await estimated(None, load), real.redis)
            _row("Kafka, a message", sizing.kafka_bytes(load), real.kafka / messages)
            _row("PostgreSQL, a message", sizing.database_bytes(load), real.database / messages)
        site.log_file.write_text("")


def _row(label: str, estimate: float, real: float) -> None:
    figures = f"{estimate:>12,.0f} B planned {real:>12,.0f} B used {estimate / real - 1:>+7.1%}"
    print(f"  {label:24}{figures}", flush=True)


def main() -> None:
    with kafka_server() as kafka, postgres_server() as postgres:
        for cluster in (False, True):
            print("\nRedis in cluster mode" if cluster else "Redis standalone")
            with (
                redis_server(cluster) as redis,
                postgres.database() as database,
                tempfile.TemporaryDirectory() as folder,
            ):
                asyncio.run(_compare(redis, kafka, database, Path(folder)))


if __name__ == "__main__":
    main()
