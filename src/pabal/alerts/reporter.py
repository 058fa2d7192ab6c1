"""Posts this process's health report for the alert leader. Every process does, in any role."""

import asyncio
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pabal.alerts.caller_load import CallerSampler
from pabal.alerts.lane_backlog import messages_per_record
from pabal.alerts.local_metrics import StallDetector, TrafficSampler, held_partitions, open_breakers
from pabal.alerts.reports import ProcessReport
from pabal.alerts.shared_state import OUTAGES, Entry, RedisAlertStore, SharedAlertState
from pabal.alerts.store import AlertStore
from pabal.consumer import ParallelConsumer
from pabal.framework.reloading import Reloader
from pabal.framework.wiring import Wiring
from pabal.holds.follower import HoldFollower
from pabal.infra.periodic import PeriodicTask
from pabal.infra.sql.backend import StoreUnavailable

_LONGEST_CAUSE = 300
_TIME_TO_READ = 2.0


async def add_reporter(wiring: Wiring) -> None:
    reporter_of(wiring)


def reporter_of(wiring: Wiring) -> "ProcessReporter":
    """Return the process's one reporter, creating it on the first call."""
    reporter = wiring.parts.get("watch")
    if not isinstance(reporter, ProcessReporter):
        reporter = wiring.parts["watch"] = ProcessReporter(wiring)
    return reporter


class ProcessReporter(PeriodicTask):
    """Builds this process's health report each round, and posts it to the shared alert state.

    Each back end is checked by its own periodic task, so one that hangs delays nothing else.
    """

    def __init__(self, wiring: Wiring) -> None:
        settings = wiring.settings
        super().__init__("watch", settings.alerts.interval, self._build_report)
        self.report = ProcessReport(secrets.token_hex(6), time.time())
        self.copies = {"database": SharedAlertState(AlertStore(wiring.backends.database))}
        given = settings.redis
        self.redis = RedisAlertStore(given.url, settings.topics.prefix) if given else None
        if self.redis:
            self.copies["redis"] = SharedAlertState(self.redis)
            wiring.stack.push_async_callback(self.redis.close)
            wiring.repeat(
                "watch.nodes", self._interval, partial(self._check_redis_nodes, self.redis)
            )
        self._wiring = wiring
        self._traffic, self._stalls = TrafficSampler(settings.alerts), StallDetector()
        self._callers = CallerSampler()
        self._outages: dict[tuple[str, str], str] = {}
        wiring.repeat("watch.log", self._interval, self._ping_log)
        for name in self.copies:
            wiring.repeat(f"watch.{name}", self._interval, partial(self._post, name))

    @contextmanager
    def recording_outage(self, back_end: str, purpose: str) -> Iterator[None]:
        """Catch an outage, and report it until a later block for the same purpose succeeds."""
        key = back_end if self.redis else "disk", purpose
        try:
            yield
        except OUTAGES as error:
            self._outages[key] = str(error)[:_LONGEST_CAUSE]
        else:
            self._outages.pop(key, None)

    def forget(self, purpose: str) -> None:
        """Stop reporting the outages that were recorded for this purpose."""
        self._outages = {key: cause for key, cause in self._outages.items() if key[1] != purpose}

    async def read_entries(self) -> list[Entry]:
        """Return the entries of every copy that answers. Raises `StoreUnavailable` if none does."""
        copies = await asyncio.gather(*map(_entries, self.copies.values()))
        if all(copy is None for copy in copies):
            raise StoreUnavailable("no copy of the alerts can be reached")
        return [entry for copy in copies for entry in copy or ()]

    async def _build_report(self) -> None:
        now, parts = time.time(), self._wiring.parts.items()
        snapshots = {name: p.snapshot() for name, p in parts if isinstance(p, ParallelConsumer)}
        self._traffic.observe(now)
        self.report = ProcessReport(
            process=self.report.process,
            at=now,
            outages={back_end: cause for (back_end, _), cause in self._outages.items()},
            providers=list(self._wiring.settings.providers),
            stages=[name for name, snapshot in snapshots.items() if snapshot.partitions],
            stalls=self._stalls.observe(snapshots, now),
            held=held_partitions(snapshots, self._wiring.shared(HoldFollower).in_force.holds),
            breakers=open_breakers(),
            calls=self._traffic.calls,
            rejections=self._traffic.rejections,
            refusals=self._traffic.refusals,
            receipts=self._traffic.receipts,
            callers=self._callers.observe(snapshots, now),
            messages_per_record=messages_per_record(snapshots),
            reload_failures=[
                f"{table}: {cause}"[:_LONGEST_CAUSE]
                for table, cause in self._wiring.shared(Reloader).failures.items()
            ],
        )

    async def _ping_log(self) -> None:
        with self.recording_outage("kafka", "ping"):
            await self._wiring.backends.intake_log.ping()

    async def _check_redis_nodes(self, redis: RedisAlertStore) -> None:
        with self.recording_outage("redis", "nodes"):
            await redis.check_writable()

    async def _post(self, name: str) -> None:
        # A write also fails on a server that is full or read-only, which a ping would not.
        with self.recording_outage(name, "post"):
            await self.copies[name].post(self.report)


async def _entries(copy: SharedAlertState) -> list[Entry] | None:
    """Return the entries in one copy of the alert state, or None if it is unavailable or slow."""
    try:
        return await asyncio.wait_for(copy.read(), _TIME_TO_READ)
    except (*OUTAGES, TimeoutError):
        return None
