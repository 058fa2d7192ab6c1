"""What history costs for each push, from `Topics.to_history` to the database: CPU and bytes.

Ids, tokens and FCM's message names have their real length and entropy. One push in fifty goes to
a dead token. CPU is this process's, so PostgreSQL's own is left out.
"""

import asyncio
import gc
import random
import sqlite3
import tempfile
import time
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg

from benchmarks.results import publish
from benchmarks.rig import arguments
from pabal.domain import ids
from pabal.domain.events import AcceptedRun, DeliveryEvent, Event, Status
from pabal.domain.masking import masked
from pabal.domain.outcomes import Verdict
from pabal.framework.event_records import decode_events
from pabal.framework.topics import Topics
from pabal.history.stage import arrivals_of
from tests.support.services import postgres_server
from tests.support.store import Store

PUSHES, QUICK_PUSHES = 200_000, 20_000
WORKS = {
    "one text to 1,000 users": ("user", 1000, 1000),
    "one text to 1,000 tokens": ("fcm", 1000, 1000),
    "batches of 500, each with its own reference": ("user", 500, 1),
    "single messages": ("user", 1, 1),
}
"""The kind of recipient, and the recipients in a request and in a run."""
_IN_A_WRITE = 5000
_IN_AN_APPEND = 250
_SIZE = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r'"


def appends(count: int, kind: str, in_request: int, in_run: int) -> Iterator[list[list[Event]]]:
    """Yield, for each write, the appends of some requests and of the sends of those before."""
    rng, now, sends = random.Random(1), time.time(), []
    for first in range(0, count, _IN_A_WRITE):
        batch = [sends[at : at + _IN_AN_APPEND] for at in range(0, len(sends), _IN_AN_APPEND)]
        sends = []
        for start in range(first, first + _IN_A_WRITE, in_request):
            now += in_request / 10_000 + 0.001
            keys = [ids.message_id(int(now * 1000), 1 << 62 | start + n) for n in range(in_request)]
            tokens = [urlsafe_b64encode(rng.randbytes(120)).decode() for _ in keys]
            to = tokens if kind == "fcm" else [f"user-{rng.randrange(20_000_000)}" for _ in keys]
            batch.append(
                [
                    _run(keys[at : at + in_run], to[at : at + in_run], kind, now, rng)
                    for at in range(0, in_request, in_run)
                ]
            )
            for place, (key, token) in enumerate(zip(keys, tokens, strict=True)):
                sends.append(_send(key, token, now + 0.05 + place / 10_000, rng))
        sends.sort(key=lambda event: event.at + event.duration_ms / 1000)
        yield batch
    yield [sends[at : at + _IN_AN_APPEND] for at in range(0, len(sends), _IN_AN_APPEND)]


def _run(keys: list[str], to: list[str], kind: str, now: float, rng: random.Random) -> AcceptedRun:
    shared = {"caller": "shop", "app": "default", "channel": "push", "lane": "bulk"}
    reference = f"order-{rng.randrange(10**9)}"
    return AcceptedRun(
        ids=keys, to=to, kind=kind, expires_at=now + 600, reference=reference, **shared
    )


def _send(key: str, token: str, at: float, rng: random.Random) -> DeliveryEvent:
    micros = int((at + rng.random() / 10) * 1e6)
    name = f"projects/shop-prod/messages/0:{micros}%{rng.randbytes(4).hex() * 2}"
    outcome = {"status": Status.SENT, "verdict": Verdict.SENT, "vendor_id": name}
    outcome["waited_ms"] = round((at - ids.accepted_at(key)) * 1000)
    if rng.random() < 0.02:
        outcome = {"status": Status.FAILED, "verdict": Verdict.DEAD, "code": "UNREGISTERED"}
    return DeliveryEvent(
        message_id=key,
        delivery_id=ids.delivery_id(key, "push", token, 0),
        at=at + rng.random() / 10_000,
        final=True,
        provider="android",
        address=masked(token),
        duration_ms=rng.randrange(80, 130),
        channel="push",
        lane="bulk",
        caller="shop",
        **outcome,
    )


async def measure(store: Store, count: int, work: tuple[str, int, int]) -> dict[str, float]:
    topics, encoding, storing, written = Topics("pabal"), 0.0, 0.0, 0
    for batch in appends(count, *work):
        began = time.process_time()
        values = [record.value for events in batch for record in topics.to_history(events)]
        encoded = time.process_time()
        await store.history.write_arrivals(arrivals_of([*map(decode_events, values)]))
        encoding += encoded - began
        storing += time.process_time() - encoded
        written += sum(map(len, values))
    return {
        "Encoding, µs": encoding / count * 1e6,
        "Storing, µs": storing / count * 1e6,
        "Log, B": written / count,
    }


async def run(count: int) -> list[dict[str, object]]:
    gc.freeze()  # As `pabal serve` does.
    gc.set_threshold(50_000, 20, 100)
    rows = []
    with postgres_server() as server:
        for name, work in WORKS.items():
            pushes = count if work[1] > 1 else max(count // 10, _IN_A_WRITE)
            for database in ("SQLite", "PostgreSQL"):
                with ExitStack() as stack:
                    if database == "SQLite":
                        where = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "db"
                    else:
                        where = stack.enter_context(server.database())
                    rows.append(
                        {"Work": name, "Database": database} | await _cost(where, pushes, work)
                    )
    return rows


async def _cost(where: Path | str, count: int, work: tuple[str, int, int]) -> dict[str, float]:
    store = Store.embedded(where) if isinstance(where, Path) else Store(where)
    await store.migrate()
    await store.history.make_periods(time.time())
    empty = _size(where)
    cost = await measure(store, count, work)
    await store.close()
    return cost | {"Database, B": (_size(where) - empty) / count}


def _size(where: Path | str) -> int:
    if isinstance(where, Path):
        with closing(sqlite3.connect(where)) as connection:
            return connection.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()[0]
    with psycopg.connect(where) as connection:
        return int(connection.execute(_SIZE).fetchone()[0])


def main() -> None:
    publish(
        "history-writes", asyncio.run(run(QUICK_PUSHES if arguments(__doc__).quick else PUSHES))
    )


if __name__ == "__main__":
    main()
