"""What the consumer's tests share."""

import asyncio
from contextlib import asynccontextmanager

from pabal.consumer import ParallelConsumer, Produce, Retry
from pabal.consumer.testing import MemoryLog, MemoryRangeReader
from pabal.log.interface import Fetched, Partition

FIRST = Partition("in", 0)
QUICKLY = Retry(first_delay=0.001, max_delay=0.005)
THRICE = Retry(attempts=3, first_delay=0.001, max_delay=0.005)


def numbered(count, keys=None, topic="in"):
    """Records whose values count from 0. Each has its own key, or they take turns at `keys`."""
    return [Produce(topic, str(n), key=str(n % (keys or count))) for n in range(count)]


async def log_with(records, partitions=1):
    log = MemoryLog(partitions)
    await log.append(records)
    return log


@asynccontextmanager
async def running(source, handler, topics=("in",), **options):
    """A consumer that is stopped on the way out, with no drain unless one is asked for."""
    if isinstance(source, MemoryLog):
        source = source.group("group")
    consumer = ParallelConsumer(source, topics, handler, **{"drain_time": 0, **options})
    run = asyncio.create_task(consumer.run())
    try:
        yield consumer
    finally:
        consumer.stop()
        await run


def checkpoint(log, partition=FIRST):
    return log.group("group").checkpoints.get(partition)


def hide(monkeypatch, is_gap):
    """Make the second reader find no record at some offsets."""
    read = MemoryRangeReader.read

    def with_gaps(*arguments):
        partition, messages, position = read(*arguments)
        return Fetched(partition, [m for m in messages if not is_gap(m)], position)

    monkeypatch.setattr(MemoryRangeReader, "read", with_gaps)


async def forever():
    await asyncio.Event().wait()


class Seen(list):
    """A handler that notes offsets, and never returns from those that are `stuck`."""

    def __init__(self, stuck=()):
        self.stuck = stuck

    async def __call__(self, record):
        self.append(record.offset)
        if record.offset in self.stuck:
            await forever()


def options_with(topics=("in",), **options):
    """The checked options of a consumer that is never run."""
    return ParallelConsumer(MemoryLog().group("group"), topics, print, **options)._options
