"""One mix of traffic and one vendor: first through "before", then thrice as much through Pabal."""

import asyncio
import json
import math
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from itertools import cycle
from typing import NamedTuple

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks import results
from benchmarks.pacing import Arrivals, pace, timed_token
from benchmarks.rig import ended, fill_consents, progress, pushes, slowly_until

SCALE = 60
HANG, MAX_POLL = 15 * 60 / SCALE, 5 * 60 / SCALE
GROUPS = {
    "max.poll.interval.ms": int(MAX_POLL * 1000),
    "session.timeout.ms": int(MAX_POLL * 1000),
    "heartbeat.interval.ms": 500,
}
HANG_EVERY, FIRST_HANG = 10_000, 1000
MIX = ["realtime"] + ["bulk"] * 6 + ["ad"] * 3
LANES = list(dict.fromkeys(MIX))
TICK = 0.05
GROUP = TOPIC = "before"
EASY_RATE = 7
"""Pushes a second for each partition of "before". At 100 ms each, it could never pass 10."""


class Size(NamedTuple):
    partitions: int
    seconds: int


FULL, QUICK = Size(72, 30), Size(24, 8)


def traffic(name, count):
    """Lanes and tokens. One in `HANG_EVERY` hangs."""
    return [
        (MIX[n % len(MIX)], timed_token(name, n, hangs=n % HANG_EVERY == FIRST_HANG))
        for n in range(count)
    ]


def rebalances(kafka, group):
    """By the broker's own log, of every group whose name starts so."""
    return kafka.log.read_text().count(f"Stabilized group {group}")


async def offer(rig, submit, messages, seconds, group):
    """Spreads `messages` over `seconds`. A wait runs from when a message was due to be offered."""

    async def act(tick, due):
        some = messages[len(messages) * tick // ticks : len(messages) * (tick + 1) // ticks]
        for lane, token in some:
            offered[lane][token] = due
        await submit(some)

    ticks, offered = round(seconds / TICK), {lane: {} for lane in LANES}
    arrivals, joins, began = Arrivals(rig.vendor), rebalances(rig.kafka, group), time.time()
    assert joins, "the broker's log does not show this group's joining"
    await pace(act, TICK, lambda tick: tick < ticks)
    await arrivals.wait_for([token for _, token in messages], timeout=2 * HANG)
    times = [arrivals.times().get(token) for _, token in messages]
    row = {
        "Offered a second": len(messages) / seconds,
        "Carried a second": sum(at is not None and at < began + seconds for at in times) / seconds,
        "Hangs": sum(token.startswith("timed-hang") for _, token in messages),
        "Rebalances": rebalances(rig.kafka, group) - joins,
        "Never arrived": times.count(None),
    }
    for lane, since in offered.items():
        row[f"{lane} p50, ms"], row[f"{lane} p99, ms"], _ = arrivals.waits(since)
    return row


@asynccontextmanager
async def before(rig, partitions):
    """Gives the function that puts messages on its one topic, dealt evenly."""

    async def submit(messages):
        for _, token in messages:
            producer.produce(TOPIC, token.encode(), partition=next(turns))
        producer.poll(0)

    def has_settled():
        group = admin.describe_consumer_groups([GROUP])[GROUP].result()
        return sum(bool(each.assignment.topic_partitions) for each in group.members) == partitions

    kafka = {"bootstrap.servers": rig.kafka.address}
    admin, producer, turns = AdminClient(kafka), Producer(kafka), cycle(range(partitions))
    admin.create_topics([NewTopic(TOPIC, partitions)])[TOPIC].result()
    properties = json.dumps(kafka | GROUPS | {"group.id": GROUP, "log_level": 0})
    options = properties, TOPIC, str(partitions), json.dumps(rig.vendor.providers()["android"])
    with subprocess.Popen([sys.executable, "-m", "benchmarks.story.before", *options]) as process:
        try:
            await slowly_until(lambda: rebalances(rig.kafka, GROUP) and has_settled(), 120, 0.5)
            last = rig.vendor.accepted() + partitions
            await submit(traffic("warming", partitions))
            await rig.taken(last, timeout=60)
            yield submit
        finally:
            process.kill()
            producer.flush(10)


async def the_most(rig, submit, size):
    """With every partition kept full. A push that is sent again counts once."""
    arrivals, joins = Arrivals(rig.vendor), rebalances(rig.kafka, GROUP)
    await submit(traffic("backlog", size.partitions * size.seconds * 11))
    began = time.time()
    await asyncio.sleep(size.seconds)
    carried = [token for token, at in arrivals.times().items() if 0 <= at - began < size.seconds]
    return {
        "Carried a second": len(carried) / size.seconds,
        "Hangs": sum(token.startswith("timed-hang") for token in carried),
        "Rebalances": rebalances(rig.kafka, GROUP) - joins,
    }


async def through_pabal(rig, rate, seconds):
    """From the API, with every role in one process and the default settings."""

    async def submit(messages):
        to = {lane: [{"fcm": t} for its, t in messages if its == lane] for lane in LANES}
        await asyncio.gather(*(site.send(pushes(to[lane], lane)) for lane in LANES if to[lane]))

    warming, messages = traffic("warm", 100), traffic("pabal", math.ceil(rate * seconds))
    async with rig.site() as site:
        properties = "".join(f'"{name}" = {value}\n' for name, value in GROUPS.items())
        site.config.write_text(
            site.config.read_text().replace("[kafka]\n", f"[kafka]\n{properties}")
        )
        await fill_consents(site, (token for lane, token in warming + messages if lane == "ad"))
        await site.start()
        await submit(warming)
        await ended(site, len(warming), timeout=60)
        await asyncio.sleep(2)  # For the idle stages to join their groups too.
        return await offer(rig, submit, messages, seconds, site.settings.topics.prefix)


def verdicts(most, ours):
    times = ours["Carried a second"] / most["Carried a second"]
    realtime, slowest = ours["realtime p99, ms"], max(ours[f"{lane} p99, ms"] for lane in LANES)
    whole, count = not ours["Never arrived"], ours["Rebalances"]
    return [
        # What is offered in the last moments arrives after the run's end.
        results.verdict('Three times what "before" carries', f"{times:.2f}x", times >= 2.97),
        results.verdict(
            "Realtime within 10 s", f"p99 {realtime:,.0f} ms", whole and realtime <= 10_000
        ),
        results.verdict(
            "Most traffic within a minute",
            f"p99 {slowest:,.0f} ms in the slowest lane",
            whole and slowest <= 60_000,
        ),
        results.verdict("No rebalance", f"{count}, in {ours['Hangs']} hangs", not count),
    ]


async def run(rig, quick):
    size = QUICK if quick else FULL
    async with before(rig, size.partitions) as submit:
        messages = traffic("easy", EASY_RATE * size.partitions * size.seconds)
        easy = progress(await offer(rig, submit, messages, size.seconds, GROUP))
        most = progress(await the_most(rig, submit, size))
    ours = progress(await through_pabal(rig, 3 * most["Carried a second"], size.seconds))
    rows = [
        {"Sender": "Before", "Partitions": size.partitions} | easy,
        {"Sender": "Before, with a backlog", "Partitions": size.partitions} | most,
        {"Sender": "Pabal", "Partitions": "1 a lane"} | ours,
    ]
    results.publish("story", rows)
    results.publish("story-targets", verdicts(most, ours))
