"""One Python consumer in a process of its own, with the job as JSON in its argument.

Until it is killed, it prints the time, the records handled and its CPU seconds, twenty times a
second. Imports are local because the peers and Pabal live in different environments.
"""

import asyncio
import gc
import json
import logging
import os
import sys
import threading
import time
from types import SimpleNamespace

import uvloop

handled = 0


def async_handler(delay):
    async def empty(record):
        global handled
        handled += 1

    async def waiting(record):
        global handled
        await asyncio.sleep(delay)
        handled += 1

    return waiting if delay else empty


def thread_handler(delay):
    def handle(record):
        global handled
        if delay:
            time.sleep(delay)
        handled += 1

    return handle


def batch_handler(delay):
    async def handle(records):
        global handled
        if delay:
            await asyncio.sleep(delay)
        handled += len(records)

    return handle


async def pabal(job):
    from pabal.consumer import Batch, ParallelConsumer

    handlers = {"async": async_handler, "thread": thread_handler, "batch": batch_handler}
    consumer = ParallelConsumer(
        {"bootstrap.servers": job.broker, "group.id": job.group},
        [job.topic],
        handlers[job.handler](job.delay),
        concurrency=job.concurrency,
        time_limit=30,
        batch=Batch(100) if job.handler == "batch" else None,
    )
    tune_gc(job)
    await consumer.run()


async def bare_asyncio(job):
    """Long-lived tasks, which is cheaper than a task for each record."""
    handle = async_handler(job.delay)

    async def work():
        while True:
            await handle(None)

    tune_gc(job)
    await asyncio.gather(*(work() for _ in range(job.concurrency)))


async def pyrallel(job):
    from pyrallel_consumer.config import KafkaConfig
    from pyrallel_consumer.consumer import PyrallelConsumer

    config = KafkaConfig(BOOTSTRAP_SERVERS=[job.broker], CONSUMER_GROUP=job.group)
    config.parallel_consumer.execution.max_in_flight = job.concurrency
    config.parallel_consumer.queue_max_messages = max(5000, 2 * job.concurrency)
    consumer = PyrallelConsumer(config, async_handler(job.delay), job.topic)
    await consumer.start()
    tune_gc(job)
    await asyncio.Event().wait()


async def faststream(job):
    """One worker keeps key order. More give it up, and commit before the handler has run."""
    from faststream.kafka import KafkaBroker

    broker = KafkaBroker(job.broker, logger=None, apply_types=False)
    subscribe = broker.subscriber(
        job.topic,
        group_id=job.group,
        auto_offset_reset="earliest",
        max_workers=job.concurrency,
        no_reply=True,
    )
    subscribe(async_handler(job.delay))
    await broker.start()
    tune_gc(job)
    await asyncio.Event().wait()


async def share_group(job):
    """Kafka's own queue semantics, with no order. A poll acknowledges the records of the last."""
    from confluent_kafka import ShareConsumer
    from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

    settings = {
        "share.auto.offset.reset": "earliest",
        "share.partition.max.record.locks": job.locks,
    }
    entries = [
        ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        for name, value in settings.items()
    ]
    admin = AdminClient({"bootstrap.servers": job.broker})
    group = ConfigResource("group", job.group, incremental_configs=entries)
    admin.incremental_alter_configs([group])[group].result(30)
    del admin
    most = min(job.concurrency, job.locks) if job.delay else job.locks
    consumer = ShareConsumer(
        {"bootstrap.servers": job.broker, "group.id": job.group, "max.poll.records": most}
    )
    consumer.subscribe([job.topic])
    handle = async_handler(job.delay)
    tune_gc(job)
    while True:
        messages = consumer.poll(1.0)
        if job.delay:
            await asyncio.gather(*map(handle, messages))
        else:
            for message in messages:
                await handle(message)


def compute(record):
    """A few milliseconds of pure Python."""
    total = 0
    for number in range(100_000):
        total += number * number


async def pabal_processes(job):
    """The handler's count would stay in its process, so this counts finished records."""
    from pabal.consumer import Buffer, ParallelConsumer

    global handled
    consumer = ParallelConsumer(
        {"bootstrap.servers": job.broker, "group.id": job.group},
        [job.topic],
        compute,
        processes=job.processes,
        time_limit=30,
        buffer=Buffer(records=1000),  # a snapshot's cost grows with it
    )
    running = asyncio.create_task(consumer.run())
    while not running.done():
        await asyncio.sleep(0.02)
        handled = consumer.snapshot().completed
    await running


def tune_gc(job):
    if job.tuned_gc:
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)


def report():
    try:
        while True:
            print(time.monotonic(), handled, time.process_time(), flush=True)
            time.sleep(0.05)
    except BrokenPipeError:  # the benchmark has died
        os._exit(1)


if __name__ == "__main__":
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    consumers = {
        each.__name__: each
        for each in (pabal, pabal_processes, bare_asyncio, pyrallel, faststream, share_group)
    }
    logging.disable(logging.WARNING)  # Pyrallel warns of every pause.
    threading.Thread(target=report, daemon=True).start()
    uvloop.run(consumers[job.consumer](job))
