"""Intake from a caller's Kafka topic: records a second, and CPU a record, in one `ingest` process.

Each record is a push to one token. The topic is filled while the process is stopped, and the clock
runs from the first record accepted until the last. Kafka's and Redis's own CPU is not counted.
"""

import asyncio
import json
import time

from confluent_kafka import Producer

from benchmarks.results import publish
from benchmarks.rig import arguments, cpu_seconds, open_rig, pushes, to_token

ACCEPTED = "pabal_request_records_total"


def fill(settings, topic, records, keyed):
    producer = Producer({**settings.kafka, "queue.buffering.max.messages": records})
    for n in range(records):
        headers = {"idempotency-key": f"order-{n}"} if keyed else None
        producer.produce(topic, json.dumps(pushes([to_token(n)])), str(n), headers=headers)
    assert producer.flush(60) == 0


async def progress(site, least):
    """The records accepted, the time and the CPU used, once so many are accepted."""
    async with asyncio.timeout(120):
        while (count := await site.metric(ACCEPTED, result="accepted")) < least:
            await asyncio.sleep(0.1)
    return count, time.monotonic(), cpu_seconds(site.process.pid)


async def measure(rig, records, keyed):
    async with rig.site(partitions=3) as site:
        topic = (await site.pabal("ingest", "add", "bench")).stdout.strip()
        await asyncio.to_thread(fill, site.settings, topic, records, keyed)
        await site.start("--roles=ingest")
        first, last = await progress(site, 1), await progress(site, records)
    count, seconds, cpu = (after - before for before, after in zip(first, last, strict=True))
    return {
        "From a request topic": "With idempotency keys" if keyed else "Plain",
        "Records a second": count / seconds,
        "CPU a record, µs": cpu / count * 1e6,
    }


def main():
    records = 20_000 if arguments(__doc__).quick else 100_000
    with open_rig() as rig:
        publish("ingest", [asyncio.run(measure(rig, records, keyed)) for keyed in (False, True)])


if __name__ == "__main__":
    main()
