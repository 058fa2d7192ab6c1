"""A consumer in a process of its own, which notes what it does in a journal shared with others.

Arguments: its name, the journal, its librdkafka properties as JSON, and its handler's name.
"""

import asyncio
import json
import logging
import os
import random
import signal
import sys
from pathlib import Path

from pabal.consumer import ParallelConsumer, poller

name, path, properties, handler = sys.argv[1:]
properties = json.loads(properties)
journal = os.open(path, os.O_WRONLY | os.O_APPEND)
tasks = []


def note(event, value):
    os.write(journal, f"{json.dumps([name, event, value])}\n".encode())


async def steady(record):
    if not tasks:
        tasks.append(asyncio.create_task(freeze_on_request()))
    note("start", int(record.value))
    await asyncio.sleep(random.uniform(0.01, 0.1))
    note("end", int(record.value))


async def stuck_on_the_first(record):
    if record.offset == 0:
        await asyncio.Event().wait()
    if record.offset % 100_000 == 0:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        note("memory", pages * os.sysconf("SC_PAGE_SIZE"))


async def freeze_on_request():
    """Stop the process with records ready to start, and not between a start and its note."""
    asked = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, asked.set)
    await asked.wait()
    consumer.pause()
    while consumer.snapshot().buffered - consumer.snapshot().in_flight < 30:
        await asyncio.sleep(0.01)
    consumer.resume()
    note("frozen", None)
    signal.raise_signal(signal.SIGSTOP)


logging.basicConfig(level=logging.INFO, format=f"%(asctime)s {path[-12:]} {name} %(message)s")
poller._LAST_COMMIT_TIME = float(os.environ.get("LAST_COMMIT_TIME", poller._LAST_COMMIT_TIME))
consumer = ParallelConsumer(properties, [properties["group.id"]], globals()[handler], drain_time=30)
consumer.run_sync()
