"""A caller that writes its requests to its own Kafka topic."""

import asyncio
import itertools
import subprocess
import time
from collections import defaultdict

from confluent_kafka import Producer
from msgspec import json

from tests.chaos.callers import Caller, sharing_a_text
from tests.chaos.waiting import PATIENCE, wait_for
from tests.chaos.workloads.base import Workload
from tests.support.feature_checks import check_request_records
from tests.support.site import PABAL

_CALLER = "outbox"
_QUIET = {"text": True, "stderr": subprocess.DEVNULL}


class RequestTopic(Workload):
    """There is no response, so it finds its messages in history afterwards."""

    interval = 0.5

    async def install(self, stack):
        await Caller.create(self.rig, _CALLER)
        command = [*PABAL, "ingest", "add", _CALLER, "--config", self.rig.config]
        self._topic = (await asyncio.to_thread(subprocess.check_output, command, **_QUIET)).strip()
        properties = {"enable.idempotence": True, "log_level": 0}
        self._producer = Producer({"bootstrap.servers": self.rig.kafka.address, **properties})
        self._shapes = itertools.cycle([("fcm", 1), ("apns", 1), ("fcm", 5), ("apns", 1)])
        self._written = {}
        """By reference, the pushes of each record that Kafka acknowledged, and when it did."""

    async def step(self):
        reference = self.new_name()
        pushes, request = sharing_a_text(reference, *next(self._shapes))

        def note(error, _):
            assert error is None, error
            self._written[reference] = pushes, time.time()

        value = json.encode(request | {"reference": reference})
        self._producer.produce(self._topic, value, reference, on_delivery=note)
        self._producer.poll(0)

    async def finish(self):
        async def has_all():
            self._found = await self._search()
            return self._found.keys() >= self._written.keys()

        assert await asyncio.to_thread(self._producer.flush, PATIENCE) == 0
        await wait_for(has_all)
        for reference, (pushes, at) in self._written.items():
            found = zip(pushes, sorted(self._found[reference]), strict=False)
            self.note(push.submitted(key, accepted_at=at, may_wait=True) for push, key in found)

    def check(self, received, arrivals):
        recipients = {reference: len(pushes) for reference, (pushes, _) in self._written.items()}
        check_request_records(recipients, self._found)

    async def _search(self):
        found, cursor = defaultdict(list), ""
        while True:
            page = await self.rig.call("GET", f"/v1/messages?caller={_CALLER}&limit=1000{cursor}")
            for message in page["items"]:
                found[message["reference"]].append(message["id"])
            if not page["next"]:
                return found
            cursor = f"&cursor={page['next']}"
