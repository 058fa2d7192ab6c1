"""`python -m benchmarks.consumer.isolation [--quick]`: whether a key or tenant holds up others.

One partition with a backlog of a million 100-byte records. Each run is a process of its own, and
rates are from its first record to its last.
"""

import argparse
import asyncio
import gc
import logging
import multiprocessing
import random
import re
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median

import uvloop
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.consumer.topics import KEYS
from benchmarks.results import publish, verdict
from pabal.consumer import Fairness, ParallelConsumer, Retry
from tests.support.services import kafka_server

DEAD_KEYS = [b"dead-0", b"dead-1", b"dead-2"]
HANDLERS = {"Empty handler": 0, "10 ms x 1,000": 0.01}
PROBES = 40


def fill(broker, topic, keys):
    admin = AdminClient({"bootstrap.servers": broker})
    admin.create_topics([NewTopic(topic, 1)])[topic].result(60)
    producer = Producer({"bootstrap.servers": broker, "queue.buffering.max.messages": len(keys)})
    for key in keys:
        producer.produce(topic, b"v" * 100, key)
    if producer.flush(60):
        raise TimeoutError("Kafka did not accept the records")


def megabytes():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


@asynccontextmanager
async def running(broker, topic, handler, **options):
    logging.disable(logging.WARNING)
    source = {"bootstrap.servers": broker, "group.id": uuid.uuid4().hex}
    consumer = ParallelConsumer(source, [topic], handler, concurrency=1000, **options)
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    run = asyncio.create_task(consumer.run())
    yield consumer
    consumer.stop()
    await run


async def until(condition):
    async with asyncio.timeout(100):
        while not condition():
            await asyncio.sleep(0.005)
    return time.monotonic()


async def work_off(broker, topic, healthy, dead, delay):
    """Handle the healthy records while the dead keys fail, and then let those recover."""
    handled, failing = 0, frozenset(DEAD_KEYS)

    async def handle(record):
        nonlocal handled
        if record.key in failing:
            raise ConnectionError
        if delay:
            await asyncio.sleep(delay)
        handled += 1

    async with running(broker, topic, handle, retry=Retry(max_delay=0.25)):
        began = await until(lambda: handled)
        await until(lambda: handled >= healthy // 4)
        early = megabytes()
        ended = await until(lambda: handled == healthy)
        figures = {"rate": healthy / (ended - began), "early": early, "late": megabytes()}
        failing, delay = frozenset(), 0
        figures["recovery"] = dead / (await until(lambda: handled == healthy + dead) - ended)
    return figures


async def probe_beside_a_backlog(broker, topic):
    """Time another tenant's records: one behind the backlog at the start, then new ones."""
    producer, waits, started = Producer({"bootstrap.servers": broker, "linger.ms": 0}), [], []

    def send_probe():
        producer.produce(topic, repr(time.monotonic()), b"probe")

    async def handle(record):
        if not started:
            started.append(time.monotonic())
        if record.key == b"probe":
            waits.append(time.monotonic() - max(float(record.value), started[0]))
        else:
            await asyncio.sleep(0.1)

    send_probe()
    async with running(broker, topic, handle, fairness=Fairness(lambda record: record.key[:4])):
        await until(lambda: waits)
        for _ in range(PROBES):
            send_probe()
            await asyncio.sleep(0.05)
        await until(lambda: len(waits) > PROBES)
        producer.flush()
        return waits[0], waits[1:], megabytes()


def _run(function, *arguments):
    return uvloop.run(function(*arguments))


def in_new_process(*call):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run, *call).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    records, runs = (100_000, 1) if parser.parse_args().quick else (1_000_000, 3)
    chance = random.Random(1)
    usual = chance.choices(KEYS, k=records)
    mixed = [chance.choice(DEAD_KEYS) if chance.random() < 0.2 else key for key in usual]
    dead = sum(key in DEAD_KEYS for key in mixed)
    rows, targets = [], []
    with kafka_server() as kafka:
        fill(kafka.address, "usual", usual)
        fill(kafka.address, "mixed", mixed)
        for name, delay in HANDLERS.items():
            jobs = [("usual", records, 0, delay), ("mixed", records - dead, dead, delay)]
            rounds = [
                [in_new_process(work_off, kafka.address, *job) for job in jobs]
                for _ in range(1 if delay else runs)
            ]
            without, beside = (
                {figure: median(run[figure] for run in each) for figure in each[0]}
                for each in zip(*rounds, strict=True)
            )
            rows.append(
                {
                    "Work": name,
                    "Usual rate": without["rate"],
                    "Beside three dead keys": beside["rate"],
                    "MB at a quarter": beside["early"],
                    "MB at the end": beside["late"],
                    "Recovery rate": beside["recovery"],
                }
            )
            share = beside["rate"] / without["rate"]
            target = f"{name}: 70% of the usual rate beside three dead keys"
            targets.append(verdict(target, f"{share:.0%}", share >= 0.7))
        first, waits, memory = in_new_process(probe_beside_a_backlog, kafka.address, "usual")
    publish("consumer.isolation", rows)
    fairness = {
        "Already behind the backlog, s": first,
        "New record, median s": median(waits),
        "New record, longest s": max(waits),
        "MB": memory,
    }
    publish("consumer.isolation-fairness", [fairness])
    target = "Another tenant's new record starts within a second"
    publish(
        "consumer.isolation-targets",
        [*targets, verdict(target, f"{max(waits):.2f} s", max(waits) < 1)],
    )


if __name__ == "__main__":
    main()
