"""The `pabal serve` processes of one installation."""

import asyncio
import itertools
import json
import os
import signal

from tests.support.services import free_port
from tests.support.services.server import Server
from tests.support.site import PABAL

_DRAIN_TIMEOUT = 90


class Process(Server):
    """One life of a process, with a folder and a log of its own."""

    def __init__(self, folder, config, port, command=PABAL):
        folder.mkdir()
        environment = os.environ | {"PABAL_LISTEN": f"127.0.0.1:{port}"}
        super().__init__([*command, "serve", "--config", config], folder, env=environment)
        self.port = port
        self.url = f"http://127.0.0.1:{port}"

    @property
    def exit_code(self):
        return self._process.poll()

    def is_ready(self):
        return b'"serving"' in self.log.read_bytes()

    def signal(self, number):
        self._process.send_signal(number)

    def drain(self):
        """Blocks until SIGTERM has ended it, and gives its exit code."""
        self.signal(signal.SIGTERM)
        return self._process.wait(_DRAIN_TIMEOUT)


class Fleet:
    """`serving` are those that a load balancer would know of, frozen ones included."""

    def __init__(self, folder, config, size):
        self.serving = []
        self.ports = [free_port() for _ in range(size)]
        self._folder = folder
        self._config = config
        self._lives = []
        self._numbers = itertools.count(1)
        self._bad_exits = []

    async def start_all(self):
        async with asyncio.TaskGroup() as starting:
            for port in self.ports:
                starting.create_task(self.start(port))

    async def start(self, port=None, command=PABAL):
        """A further process, or with the port of one that has ended, its successor."""
        folder = self._folder / f"pabal-{next(self._numbers)}"
        process = Process(folder, self._config, port or free_port(), command)
        self._lives.append(process)
        await asyncio.to_thread(process.start)
        self.serving.append(process)
        self.serving.sort(
            key=lambda each: each.port not in self.ports or self.ports.index(each.port)
        )
        return process

    async def kill(self, process):
        self.serving.remove(process)
        await asyncio.to_thread(process.kill)

    async def stop(self, process):
        """By SIGTERM. Requests go on coming to it while it drains."""
        if code := await asyncio.to_thread(process.drain):
            self._bad_exits.append(f"{process.folder.name} answered SIGTERM with exit code {code}")
        await self.kill(process)

    async def stop_all(self):
        await asyncio.gather(*map(self.stop, self.serving))

    def close(self):
        for process in self._lives:
            process.kill()

    def deaths(self):
        """A line for each process that ended unasked, or badly."""
        dead = [process for process in self.serving if process.exit_code is not None]
        return self._bad_exits + [
            f"{p.folder.name} died with exit code {p.exit_code}" for p in dead
        ]

    def logs(self):
        """Every line so far, of every life. One that is not JSON has the level "raw"."""
        texts = [process.log.read_text(errors="replace") for process in self._lives]
        return [_parsed(line) for text in texts for line in text.split("\n")[:-1]]

    def rebalances(self):
        gone = (b"Partitions revoked", b"Partitions lost")
        return sum(p.log.read_bytes().count(sentence) for p in self._lives for sentence in gone)


def _parsed(line):
    return json.loads(line) if line.startswith("{") else {"level": "raw", "event": line}
