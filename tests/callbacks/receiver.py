"""A small HTTP server on loopback, which answers as a test tells it to."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple


class Heard(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def data(self):
        return json.loads(self.body)["data"]


class Reply(NamedTuple):
    status: int
    headers: dict = {}
    body: bytes = b""


class Receiver:
    """`answer(heard)` is async, and gives a `Reply`, or None to hang up."""

    def __init__(self):
        self.heard = []
        self.url = None
        self.tasks = set()
        self.answer_with(204)

    def answer_with(self, *reply):
        async def answer(_):
            return Reply(*reply)

        self.answer = answer

    def hang(self):
        """Until the event is set."""
        released = asyncio.Event()

        async def answer(_):
            await released.wait()
            return Reply(204)

        self.answer = answer
        return released

    def statuses(self, message_id):
        acknowledged = (heard.data for heard in self.heard)
        return [
            (data["status"], data["final"]) for data in acknowledged if data["id"] == message_id
        ]

    async def serve(self, reader, writer):
        self.tasks.add(asyncio.current_task())
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
                while True:
                    self.heard.append(await _read(reader))
                    if (reply := await self.answer(self.heard[-1])) is None:
                        return
                    headers = {**reply.headers, "content-length": len(reply.body)}
                    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                    writer.write(f"HTTP/1.1 {reply.status} X\r\n{lines}\r\n".encode() + reply.body)
        finally:
            writer.transport.abort()


async def _read(reader):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
    body = await reader.readexactly(int(headers.get("content-length", 0)))
    return Heard(*first.split()[:2], headers, body)


@asynccontextmanager
async def open_receiver(ssl=None):
    receiver = Receiver()
    server = await asyncio.start_server(receiver.serve, "127.0.0.1", 0, ssl=ssl)
    scheme = "https" if ssl else "http"
    receiver.url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield receiver
    finally:
        server.close()
        for task in receiver.tasks:
            task.cancel()
        await asyncio.gather(*receiver.tasks)
