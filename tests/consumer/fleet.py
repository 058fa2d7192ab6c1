"""Consumer processes of one group, traffic for them, and what they did with it."""

import asyncio
import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from pabal.consumer import Produce
from pabal.log.kafka import KafkaLog
from tests.consumer.site import Site
from tests.support.waiting import until

PARTITIONS = 6
PATIENCE = 90
_KEYS = 60
_ROOT = Path(__file__).parents[2]


class Entry(NamedTuple):
    member: str
    event: str
    value: int | None


class Fleet(Site):
    def __init__(self, kafka, name, folder, protocol):
        super().__init__(kafka, name)
        self.members = {}
        self.sent = 0
        self._protocol = protocol
        self._path = folder / name
        self._path.touch()
        self._read = 0
        self._entries = []

    def __exit__(self, *_):
        for process in self.members.values():
            process.kill()
            process.wait()
        super().__exit__()

    def start(self, name, handler="steady", **environment):
        properties = json.dumps(self.properties | self._protocol)
        command = [sys.executable, "-m", "tests.consumer.member", name, self._path, properties]
        self.members[name] = subprocess.Popen(
            [*command, handler], cwd=_ROOT, env=os.environ | environment
        )

    async def stop(self, name):
        process = self.members[name]
        process.terminate()
        await until(lambda: process.poll() is not None, PATIENCE)
        assert process.returncode == 0

    def journal(self):
        with self._path.open("rb") as file:
            file.seek(self._read)
            *lines, _unfinished = file.read().split(b"\n")
        self._read += sum(len(line) + 1 for line in lines)
        self._entries += [Entry(*json.loads(line)) for line in lines]
        return self._entries

    def values(self, event, member=None, since=0):
        entries = self.journal()[since:]
        return [e.value for e in entries if e.event == event and member in (None, e.member)]

    async def at_work(self, *names):
        """Wait until each of them finishes another record."""
        since = len(self.journal())
        await until(lambda: all(self.values("end", name, since) for name in names), PATIENCE)

    async def caught_up(self):
        """Wait until everything sent so far is finished."""
        sent = set(range(self.sent))
        await until(lambda: sent.issubset(self.values("end")), PATIENCE)

    @asynccontextmanager
    async def traffic(self):
        """Numbered records, about 200 a second. On the way out, all must finish and commit."""
        await self.fill([], partitions=PARTITIONS)
        log, over = KafkaLog(self.properties), asyncio.Event()
        sender = asyncio.create_task(self._send(log, over))
        try:
            yield
            over.set()
            await sender
        finally:
            sender.cancel()
            await log.close()
        await self.caught_up()
        commits = range(PARTITIONS)
        await until(lambda: sum(self.committed(n)[0] for n in commits) == self.sent, PATIENCE)

    def assert_each_key_in_order(self):
        """No record starts before the one ahead of it in its key has finished."""
        finished = set()
        for entry in self.journal():
            if entry.event == "end":
                finished.add(entry.value)
            elif entry.event == "start":
                assert entry.value < _KEYS or entry.value - _KEYS in finished, entry

    def repeated(self):
        """For each record that started more than once, who started it."""
        starters = defaultdict(list)
        for entry in self.journal():
            if entry.event == "start":
                starters[entry.value].append(entry.member)
        return {value: members for value, members in starters.items() if len(members) > 1}

    async def _send(self, log, over):
        while not over.is_set():
            numbers = range(self.sent, self.sent + 10)
            await log.append([Produce(self.topic, str(n), str(n % _KEYS)) for n in numbers])
            self.sent = numbers.stop
            await asyncio.sleep(0.05)
