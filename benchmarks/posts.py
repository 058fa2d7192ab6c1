"""Single-message POSTs: Pabal's durable one, beside an empty route on the same server.

The empty route decodes the same body into the same type and answers 202, behind the same uvicorn
and Starlette set-up. Pabal runs the API role alone, on the cluster. Each connection sends its next
request on getting an answer, and only 202s are counted. A last row has every role in the process,
and follows each message to history.
"""

import asyncio
import gc
import os
import socket
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count, islice
from typing import NamedTuple

import msgspec
import uvloop
from starlette.routing import Route

from benchmarks import peers
from benchmarks.results import publish, verdict
from benchmarks.rig import arguments, cpu_seconds, ended, fill_tokens, open_rig, peak_megabytes
from pabal.delivery.intake.api import Ids
from pabal.delivery.intake.requests import MessageRequest
from pabal.framework.http.endpoints import json_response
from pabal.framework.http.routing import application
from pabal.server.platform import Platform
from tests.support.waiting import until

CONNECTIONS = 200
PATH = "/v1/messages"
EMPTY, PLAIN, KEYED = "An empty validated route", "Pabal", "Pabal, with an Idempotency-Key"
EVERY_ROLE = "Pabal, every role, to history"
WARM_UP = 2000


class Sample(NamedTuple):
    per_second: float
    microseconds: float
    generator_microseconds: float
    megabytes: float


class Load:
    """Requests are formatted as bytes, since any HTTP client would cost more than the server."""

    def __init__(self, authorization, keyed):
        push = {"channel": "push", "to": [{"user": "user-%012d"}], "data": peers.DATA}
        body = msgspec.json.encode(push | {"title": peers.TITLE, "body": peers.BODY}).decode()
        headers = {
            "Host": "127.0.0.1",
            "Authorization": authorization,
            "Content-Type": "application/json",
            "Content-Length": len(body % 0),
            "Idempotency-Key" if keyed else "X-Request-Id": f"{os.urandom(10).hex()}%012d",
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        form = f"POST {PATH} HTTP/1.1\r\n{head}\r\n{body}".encode()
        self.requests = (form % (n, n) for n in count())
        self.accepted = 0
        self.refusal = None


class Caller(asyncio.Protocol):
    def __init__(self, load):
        self._load = load
        self._answer = b""

    def connection_made(self, transport):
        self._write = transport.write
        self._write(next(self._load.requests, b""))

    def data_received(self, data):
        self._answer += data
        if self._answer.endswith(b"}"):
            answer, self._answer = self._answer, b""
            if answer.startswith(b"HTTP/1.1 202"):
                self._load.accepted += 1
                self._write(next(self._load.requests, b""))
            else:
                self._load.refusal = answer


async def connect(port, load):
    create = asyncio.get_running_loop().create_connection
    return [await create(lambda: Caller(load), "127.0.0.1", port) for _ in range(CONNECTIONS)]


async def sample(port, pid, load, seconds):
    """From a quarter of `seconds` after the first answer."""

    async def after(delay):
        await asyncio.sleep(delay)
        return load.accepted, time.monotonic(), cpu_seconds(pid), time.process_time()

    lines = await connect(port, load)
    await until(lambda: load.accepted or load.refusal)
    begin, end = await after(seconds / 4), await after(seconds)
    for transport, _ in lines:
        transport.abort()
    posts, elapsed, cpu, own_cpu = (last - first for first, last in zip(begin, end, strict=True))
    if load.refusal or not posts:
        raise RuntimeError(f"the server did not accept every request: {load.refusal}")
    return Sample(posts / elapsed, cpu / posts * 1e6, own_cpu / posts * 1e6, peak_megabytes(pid))


async def to_history(rig, posts):
    """Each POST is a push to a user with one device, which is resolved, sent and recorded."""

    async def send(count, total):
        load.requests = islice(requests, count)
        lines = await connect(site.settings.host_and_port[1], load)
        await ended(site, total)
        for transport, _ in lines:
            transport.abort()
        return time.monotonic(), cpu_seconds(site.process.pid), time.process_time()

    async with rig.site(f"[lanes.realtime]\nconcurrency = {peers.IN_FLIGHT}\n") as site:
        everyone = range(WARM_UP + posts)
        await fill_tokens(site, ((f"user-{n:012d}", peers.fcm_token(n)) for n in everyone))
        await site.start()
        load, first = Load(site.http.headers["Authorization"], keyed=False), rig.vendor.accepted()
        requests = load.requests
        begin, end = await send(WARM_UP, WARM_UP), await send(posts, len(everyone))
        if (sent := rig.vendor.accepted() - first) != len(everyone):
            raise AssertionError(f"the vendor accepted {sent:,} of {len(everyone):,} pushes")
        elapsed, cpu, own_cpu = (b - a for a, b in zip(begin, end, strict=True))
        megabytes = peak_megabytes(site.process.pid)
        return Sample(posts / elapsed, cpu / posts * 1e6, own_cpu / posts * 1e6, megabytes)


async def serve_empty_route(listener):
    decode = msgspec.json.Decoder(MessageRequest).decode

    async def accept(request):
        decode(await request.body())
        return json_response(Ids(["0" * 32]), 202)

    app = application([Route(PATH, accept, methods=["POST"])])
    platform = Platform(app, listener, {})
    gc.freeze()  # As `pabal serve` does.
    gc.set_threshold(50_000, 20, 100)
    await platform.run(asyncio.Event())


@contextmanager
def empty_server():
    """Its port and its process's id."""
    with socket.create_server(("127.0.0.1", 0), backlog=CONNECTIONS) as listener:
        command = [sys.executable, "-m", "benchmarks.posts", "--serve", str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield listener.getsockname()[1], process.pid
            finally:
                process.kill()


async def measure(rig, runs, seconds):
    samples = {EMPTY: [], PLAIN: [], KEYED: []}
    async with rig.site() as site:
        await site.start("--roles", "api")
        pabal = site.settings.host_and_port[1], site.process.pid
        with empty_server() as empty:
            for _ in range(runs):
                for name, taken in samples.items():
                    load = Load(site.http.headers["Authorization"], keyed=name == KEYED)
                    taken.append(await sample(*(empty if name == EMPTY else pabal), load, seconds))
    samples[EVERY_ROLE] = [await to_history(rig, 10_000 * seconds)]
    return {
        name: Sample(*map(statistics.median, zip(*taken, strict=True)))
        for name, taken in samples.items()
    }


def report(medians):
    rows = [
        {
            "Server": name,
            "POSTs a second": median.per_second,
            "CPU a POST, µs": median.microseconds,
            "The load generator's, µs": median.generator_microseconds,
            "Peak memory, MB": median.megabytes,
        }
        for name, median in medians.items()
    ]
    publish("posts", rows)
    targets = []
    for name, how, least in ((PLAIN, "without a key", 0.55), (KEYED, "with a key", 0.5)):
        share = medians[name].per_second / medians[EMPTY].per_second
        target = f"A single durable POST {how}: {least:.0%} of the rate of an empty validated route"
        targets.append(verdict(target, f"{share:.0%}", share >= least))
    publish("posts-targets", targets)


def main():
    runs, seconds = (1, 1) if arguments(__doc__).quick else (5, 3)
    with open_rig() as rig:
        report(uvloop.run(measure(rig, runs, seconds)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        uvloop.run(serve_empty_route(socket.socket(fileno=int(sys.argv[2]))))
    else:
        main()
