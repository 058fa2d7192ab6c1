"""What every process does for alerts, whatever its roles: it looks about, and posts a report."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pabal.alerts.local_metrics import Stalls, Traffic, held_partitions, open_breakers
from pabal.alerts.reports import ProcessReport
from pabal.alerts.shared_state import OUTAGES, Board, RedisShelf
from pabal.alerts.store import AlertStore
from pabal.consumer import ParallelConsumer
from pabal.framework.wiring import Wiring
from pabal.holds.follower import HoldFollower
from pabal.infra.periodic import PeriodicTask

_LONGEST_CAUSE = 300


async def watch_process(wiring: Wiring) -> None:
    watch_of(wiring)


def watch_of(wiring: Wiring) -> "Watch":
    """The process's one watch, which the first call sets up."""
    watch = wiring.parts.get("watch")
    if not isinstance(watch, Watch):
        watch = wiring.parts["watch"] = Watch(wiring)
    return watch


class Watch(PeriodicTask):
    """Each back end is tried by a chore of its own, so that one that hangs delays nothing else."""

    def __init__(self, wiring: Wiring) -> None:
        settings = wiring.settings
        super().__init__("watch", settings.alerts.interval, self._look)
        self.report = ProcessReport(secrets.token_hex(6), time.time())
        self.boards = {"database": Board(AlertStore(wiring.backends.database))}
        given = settings.redis
        self.redis = RedisShelf(given.url, settings.topics.prefix) if given else None
        if self.redis:
            self.boards["redis"] = Board(self.redis)
            wiring.stack.push_async_callback(self.redis.close)
            wiring.repeat("watch.nodes", self._interval, partial(self._try_nodes, self.redis))
        self._wiring = wiring
        self._traffic, self._stalls = Traffic(settings.alerts), Stalls()
        self._away: dict[tuple[str, str], str] = {}
        wiring.repeat("watch.log", self._interval, self._try_log)
        for name in self.boards:
            wiring.repeat(f"watch.{name}", self._interval, partial(self._post, name))

    @contextmanager
    def trying(self, back_end: str, purpose: str) -> Iterator[None]:
        """Swallows an outage, which is in the report until the same try works again."""
        key = back_end if self.redis else "disk", purpose
        try:
            yield
        except OUTAGES as error:
            self._away[key] = str(error)[:_LONGEST_CAUSE]
        else:
            self._away.pop(key, None)

    def forget(self, purpose: str) -> None:
        self._away = {key: cause for key, cause in self._away.items() if key[1] != purpose}

    async def _look(self) -> None:
        now, parts = time.time(), self._wiring.parts.items()
        snapshots = {name: p.snapshot() for name, p in parts if isinstance(p, ParallelConsumer)}
        self._traffic.observe(now)
        self.report = ProcessReport(
            process=self.report.process,
            at=now,
            away={back_end: cause for (back_end, _), cause in self._away.items()},
            providers=list(self._wiring.settings.providers),
            stages=[name for name, snapshot in snapshots.items() if snapshot.partitions],
            stalls=self._stalls.observe(snapshots, now),
            held=held_partitions(snapshots, self._wiring.shared(HoldFollower).in_force.holds),
            breakers=open_breakers(),
            calls=self._traffic.calls,
            rejections=self._traffic.rejections,
            refusals=self._traffic.refusals,
            receipts=self._traffic.receipts,
        )

    async def _try_log(self) -> None:
        with self.trying("kafka", "ping"):
            await self._wiring.backends.intake_log.ping()

    async def _try_nodes(self, redis: RedisShelf) -> None:
        with self.trying("redis", "nodes"):
            await redis.try_nodes()

    async def _post(self, name: str) -> None:
        # A write also fails on a server that is full or read-only, which a ping would not.
        with self.trying(name, "post"):
            await self.boards[name].post(self.report)
