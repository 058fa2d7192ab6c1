"""History on PostgreSQL with one and with ten million messages: reading it, and writing to it.

Both sizes are filled first and then timed in turns, so that noise falls on both alike. CPU is
that of this process and of the server's connections together, which needs Linux. The larger size
takes about 8 GB of disk.
"""

import asyncio
import gc
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psycopg

from benchmarks.history_fill import CAMPAIGN, KNOWN, Filling
from benchmarks.results import publish, verdict
from benchmarks.rig import arguments
from pabal.domain import ids
from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.outcomes import Verdict
from pabal.history.search import MessageSearch
from pabal.holds.rules import Selector
from tests.support.services import postgres_server
from tests.support.store import Store

SIZES = (1_000_000, 10_000_000)
QUICK_SIZES = (5000, 50_000)
READS = 15
WRITES = 20
BATCH = 5000
"""Messages in a write, with the steps of those in the write before."""
PAGE = 50
WRITING = f"write {BATCH:,} messages, with a step each"

Work = Callable[[], Awaitable[object]]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


class Subject:
    """One filled database."""

    def __init__(self, url: str, store: Store, filling: Filling) -> None:
        self._url = url
        self._history = store.history
        self._filling = filling
        self._random = random.Random(1)
        self._serials = count(filling.size)
        self._unsent: list[AcceptedMessage] = []

    def reads(self) -> dict[str, Work]:
        history, filling, now = self._history, self._filling, self._filling.now
        failed, day = Status.FAILED, 86_400
        first = filling.message_id(filling.size // 2)
        return {
            "by id": lambda: history.read(filling.message_id(self._any(filling.size))),
            "newest": lambda: self._page(),
            "user": lambda: self._page(user=f"to-{self._any(KNOWN // 2) * 2}"),
            "phone": lambda: self._page(phone=f"to-{self._any(KNOWN // 2) * 2 + 1}"),
            "phone, and its user": lambda: self._page(phone="to-1", through_profiles=True),
            "reference": lambda: self._page(reference=f"order-{self._any(KNOWN)}"),
            "status, common": lambda: self._page(status=Status.SENT),
            "status, rare": lambda: self._page(status=failed),
            "status, absent": lambda: self._page(status=Status.UNKNOWN),
            "campaign": lambda: self._page(campaign=CAMPAIGN),
            "campaign and status": lambda: self._page(campaign=CAMPAIGN, status=failed),
            "caller": lambda: self._page(caller="caller-3"),
            "caller, absent": lambda: self._page(caller="nobody"),
            "caller and status": lambda: self._page(caller="caller-0", status=failed),
            "user and status": lambda: self._page(user="to-2", status=Status.SENT),
            "time": lambda: self._page(since=now - 10 * day, until=now - 9 * day),
            "1,000 of a campaign": lambda: history.timelines(first, "f" * 32, 1000),
            "campaign counts": lambda: history.campaign_counts(CAMPAIGN),
            "stats, an hour": lambda: history.stats(now - 3600, now),
            "stats, 30 days": lambda: history.stats(now - 30 * day, now),
            "count for a hold": lambda: history.count_sent(
                Selector(lane="bulk"), now - 3660, now - 60, now
            ),
        }

    def next_write(self) -> Work:
        now = time.time()
        steps = [_sent(message, now) for message in self._unsent]
        self._unsent = accepted = [self._accepted(now) for _ in range(BATCH)]
        return lambda: self._history.write(accepted, steps)

    async def cost(self, work: Work) -> Cost:
        with psycopg.connect(self._url) as connection:
            theirs = "SELECT pid FROM pg_stat_activity WHERE application_name = 'pabal'"
            pids = [pid for (pid,) in connection.execute(theirs)]
        cpu, began = _cpu(pids), time.perf_counter()
        await work()
        return Cost(time.perf_counter() - began, _cpu(pids) - cpu)

    def _any(self, below: int) -> int:
        return self._random.randrange(below)

    async def _page(self, **conditions: object) -> None:
        found = await self._history.search(MessageSearch(**conditions), PAGE)
        await self._history.timelines_of(found)

    def _accepted(self, now: float) -> AcceptedMessage:
        serial = next(self._serials)
        key, user = ids.message_id(int(now * 1000), serial), f"user-{self._any(10**7)}"
        return AcceptedMessage(
            id=key,
            caller="shop",
            app="default",
            channel="push",
            lane="bulk",
            kind="user",
            to=user,
            expires_at=now + 600,
            reference=f"r{serial}",
        )


def _sent(message: AcceptedMessage, now: float) -> DeliveryEvent:
    return DeliveryEvent(
        message_id=message.id,
        delivery_id=7,
        at=now,
        status=Status.SENT,
        final=True,
        provider="android",
        address="…a1b2c3",
        verdict=Verdict.SENT,
        channel=message.channel,
        vendor_id=f"projects/shop/messages/{message.id}",
        duration_ms=100,
        lane=message.lane,
        caller=message.caller,
        waited_ms=int(message.id[-2:], 16) + 20,
    )


def _cpu(pids: list[int]) -> float:
    nanoseconds = (int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids)
    return time.process_time() + sum(nanoseconds) / 1e9


async def _medians(
    subjects: list[Subject], work_of: Callable[[Subject], Work], rounds: int
) -> list[Cost]:
    """For each subject, after one round of warming up."""
    costs = [[await each.cost(work_of(each)) for each in subjects] for _ in range(rounds + 1)]
    return [
        Cost(*map(statistics.median, zip(*its, strict=True)))
        for its in zip(*costs[1:], strict=True)
    ]


async def compare(subjects: list[Subject], reads: int, writes: int) -> dict[str, list[Cost]]:
    gc.freeze()  # As `pabal serve` does.
    gc.set_threshold(50_000, 20, 100)
    costs = {
        name: await _medians(subjects, lambda s, name=name: s.reads()[name], reads)
        for name in subjects[0].reads()
    }
    return costs | {WRITING: await _medians(subjects, Subject.next_write, writes)}


async def measure(sizes: Sequence[int], reads: int, writes: int) -> dict[str, list[Cost]]:
    async with AsyncExitStack() as stack:
        settings = {"shared_buffers": "1GB", "max_wal_size": "4GB", "fsync": "on"}
        server = stack.enter_context(postgres_server(settings))
        subjects = []
        for size in sizes:
            url = stack.enter_context(server.database())
            store, filling = Store(url), Filling(size, time.time())
            stack.push_async_callback(store.close)
            await filling.fill(store, url)
            subjects.append(Subject(url, store, filling))
        return await compare(subjects, reads, writes)


def report(sizes: Sequence[int], costs: dict[str, list[Cost]]) -> None:
    growth = {name: large.seconds / small.seconds for name, (small, large) in costs.items()}
    rows = []
    for name, (small, large) in costs.items():
        row = {"History": name}
        for size, cost in zip(sizes, (small, large), strict=True):
            row[f"{size:,} messages, ms"] = cost.seconds * 1000
        row |= {"Ratio": growth[name], "Ratio of CPU": large.cpu_seconds / small.cpu_seconds}
        rows.append(row)
    publish("history", rows)
    worst = max(growth, key=growth.__getitem__)
    target = "Ten times the history: every read and write within 20%"
    measured = f"{growth[worst]:.2f}x at worst ({worst})"
    publish("history-targets", [verdict(target, measured, growth[worst] <= 1.2)])


def main() -> None:
    sizes, *rounds = (QUICK_SIZES, 1, 1) if arguments(__doc__).quick else (SIZES, READS, WRITES)
    report(sizes, asyncio.run(measure(sizes, *rounds)))


if __name__ == "__main__":
    main()
