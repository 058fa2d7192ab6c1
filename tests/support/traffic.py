"""Traffic for the guarantee checkers, and a look into a site's topics."""

import asyncio
import re
import time
from collections import Counter
from contextlib import asynccontextmanager, closing
from datetime import datetime
from types import SimpleNamespace

from pabal.consumer import ParallelConsumer
from pabal.domain import ids
from pabal.framework.backends import open_backends
from pabal.log.interface import Checkpoint, CommitResult
from tests.support.guarantees import Submitted, arrivals_of, with_time_outs
from tests.support.site import apns_token, fcm_token, push, text
from tests.support.waiting import until_sync

TTL = 900


class Traffic:
    """Numbered pushes to both vendors, and the record of every 202."""

    def __init__(self, site):
        self.site = site
        self.submitted = []
        self._devices = {}
        self._made = 0

    async def add_users(self, count):
        """Each with one device at each vendor."""
        for number in range(count):
            user, tokens = f"user-{number}", (fcm_token(), apns_token())
            await self.site.register(user, fcm=tokens[0])
            await self.site.register(user, apns=tokens[1])
            self._devices[user] = tokens

    def mixed(self, count, **fields):
        """One in five is ordered, and half of those go to users if there are any."""
        users = list(self._devices)
        requests = []
        for n in range(self._made, self._made + count):
            chain = n // 10 % 100
            if n % 10 == 0 and users:
                to, order = {"user": users[chain % len(users)]}, {"ordering_key": f"to-{chain}"}
            elif n % 10 == 5:
                to, order = {"fcm": f"ordered-{chain}"}, {"ordering_key": f"direct-{chain}"}
            else:
                to, order = {"fcm": fcm_token()} if n % 2 else {"apns": apns_token()}, {}
            requests.append(push(to, n, **{"ttl": TTL, **order, **fields}))
        self._made += count
        return requests

    def to(self, vendor, count, **fields):
        token = {"fcm": fcm_token, "apns": apns_token}[vendor]
        self._made += count
        numbers = range(self._made - count, self._made)
        return [push({vendor: token()}, n, **{"ttl": TTL, **fields}) for n in numbers]

    def texts(self, numbers, **fields):
        first, self._made = self._made, self._made + len(numbers)
        return [text(to, n, **{"ttl": TTL, **fields}) for n, to in enumerate(numbers, first)]

    async def send(self, requests, **headers):
        first = len(self.submitted)
        for start in range(0, len(requests), 1000):
            batch = requests[start : start + 1000]
            message_ids = await self.site.send(*batch, **headers)
            self.submitted += map(self._noted, batch, message_ids)
        return self.submitted[first:]

    @property
    def deliveries(self):
        return sum(len(message.tokens) for message in self.submitted)

    def taken(self):
        """Answers of 200, repeats included."""
        return sum(vendor.counts.accepted for vendor in self.site.vendors.vendors.values())

    def all_taken(self):
        if self.taken() < self.deliveries:
            return False
        taken = {(a.n, a.token) for a in self.arrivals() if a.answered == "accepted"}
        return all((m.n, token) in taken for m in self.submitted for token in m.tokens)

    def arrivals(self):
        return arrivals_of(p for v in self.site.vendors.vendors.values() for p in v.received)

    async def arrivals_as_heard(self):
        """For a short time limit: on a starved machine, a vendor's answer can be read too late."""
        arrivals = self.arrivals()
        taken = Counter(arrival.n for arrival in arrivals if arrival.answered == "accepted")
        time_outs = {}
        for message in self.submitted:
            if taken[message.n] > len(message.tokens):
                timeline = await self.site.timeline(message.id)
                time_outs[message.n] = list(_unanswered(timeline))
        return with_time_outs(arrivals, time_outs, settle=10)

    def _noted(self, request, message_id):
        (kind, to), *_ = request["to"][0].items()
        key = request.get("ordering_key")
        n = request["data"]["n"] if "data" in request else re.search(r"n=(\d+)", request["body"])[1]
        return Submitted(
            n=n,
            id=message_id,
            tokens=self._devices[to] if kind == "user" else [to],
            lane=request.get("lane", "realtime"),
            group=key and (to, key),
            position=int(n),
            accepted_at=time.time(),
            expires_at=ids.accepted_at(message_id) + request["ttl"],
        )


def _unanswered(timeline):
    for delivery in timeline["deliveries"]:
        for attempt in delivery["attempts"]:
            if attempt["outcome"] == "unknown":
                start = datetime.fromisoformat(attempt["at"]).timestamp()
                yield delivery["address"], start, start + attempt["duration_ms"] / 1000


@asynccontextmanager
async def log_of(site):
    """The site's log. On the embedded back end, its process must be stopped."""
    async with open_backends(site.settings) as backends:
        yield backends.log


@asynccontextmanager
async def reading(log, topic):
    """A list that fills with the topic's records, from its start."""
    records = []

    async def keep(record):
        records.append(record)

    consumer = ParallelConsumer(log.group(f"reader-{time.time_ns()}"), [topic], keep)
    running = asyncio.create_task(consumer.run())
    try:
        yield records
    finally:
        consumer.stop()
        await running


def rewind(group, topics):
    """Moves a stopped group back to the start of its topics. Blocks."""
    starts = {}
    listener = SimpleNamespace(
        assigned=lambda checkpoints: starts.update(dict.fromkeys(checkpoints, Checkpoint(0))),
        revoked=lambda partitions: None,
        lost=lambda partitions: None,
        committed=lambda *result: None,
    )
    with closing(group.open(topics, listener)) as reader:
        until_sync(lambda: (reader.poll(0.1, 1), starts)[1])
        assert reader.commit(starts) is CommitResult.STORED
