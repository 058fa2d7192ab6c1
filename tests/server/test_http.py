"""Deadlines and limits on connections, with the server in this process and short time-outs."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest
from starlette.responses import Response
from starlette.routing import Route

from pabal.framework.http import bodies
from pabal.framework.http.routing import application
from pabal.server import http
from tests.support.waiting import until

POST = b"POST / HTTP/1.1\r\ncontent-length: %d\r\n\r\n"


class Server:
    def __init__(self, address):
        self.address = address
        self.may_answer = asyncio.Event()
        self.handling = 0
        self.writers = []

    async def respond(self, request):
        await bodies.read_body(request)
        self.handling += 1
        await self.may_answer.wait()
        return Response(bytes(int(request.query_params.get("size", 0))))

    async def connect(self, data=b""):
        reader, writer = await asyncio.open_connection(*self.address)
        self.writers.append(writer)
        writer.write(data)
        return reader


@asynccontextmanager
async def serving():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = Server(listener.getsockname())
        server.http = http.HttpServer(application([Route("/", server.respond, methods=["POST"])]))
        running = asyncio.create_task(server.http.serve([listener]))
        try:
            async with asyncio.timeout(60):
                yield server
        finally:
            server.may_answer.set()
            for writer in server.writers:
                writer.transport.abort()
            server.http.should_exit = True
            await running


async def rest_of(reader):
    with suppress(ConnectionResetError):
        return await reader.read()
    return b""


@pytest.mark.parametrize(
    ("module", "timeout", "data", "answer"),
    [
        (http, "IDLE_TIMEOUT", b"", b""),
        (http, "HEAD_TIMEOUT", b"POST / HTTP/1.1\r\nhost: ", b"HTTP/1.1 408"),
        (bodies, "BODY_TIMEOUT", POST % 10 + b"{", b"HTTP/1.1 408"),
        (bodies, "BODY_TIMEOUT", POST % 200_000 + bytes(100_000), b"HTTP/1.1 408"),
        (http, "STALL_TIMEOUT", POST % 10, b""),
    ],
    ids=["silent", "head", "small body", "large body", "stalled"],
)
async def test_a_client_that_stops_is_disconnected(monkeypatch, module, timeout, data, answer):
    monkeypatch.setattr(module, timeout, 0.2)
    async with serving() as server:
        assert (await rest_of(await server.connect(data)))[:12] == answer


async def test_a_client_that_does_not_read_its_answer_is_disconnected(monkeypatch):
    monkeypatch.setattr(http, "IDLE_TIMEOUT", 0.5)
    async with serving() as server:
        server.may_answer.set()
        await server.connect(b"POST /?size=30000000 HTTP/1.1\r\n\r\n")
        await until(lambda: server.handling and not server.http.server_state.connections)


async def test_no_deadline_runs_while_a_request_is_handled(monkeypatch):
    monkeypatch.setattr(http, "STALL_TIMEOUT", 0.1)
    async with serving() as server:
        handled = await server.connect(POST % 0)
        await until(lambda: server.handling)
        await rest_of(await server.connect(POST % 10))
        server.may_answer.set()
        assert await handled.readline() == b"HTTP/1.1 200 OK\r\n"


async def test_at_the_limit_the_longest_silent_client_makes_room(monkeypatch):
    monkeypatch.setattr(http, "client_connection_limit", lambda: 2)
    async with serving() as server:
        first = await server.connect(POST % 0)
        await until(lambda: server.handling)
        silent = await server.connect(POST % 10)
        await until(lambda: len(server.http.server_state.tasks) == 2)
        second = await server.connect(POST % 0)
        assert await rest_of(silent) == b""
        await until(lambda: server.handling == 2)
        assert await rest_of(await server.connect()) == b""
        server.may_answer.set()
        assert {await first.readline(), await second.readline()} == {b"HTTP/1.1 200 OK\r\n"}


async def test_unfinished_heads_share_a_budget_and_the_largest_is_dropped(monkeypatch):
    monkeypatch.setattr(http, "HEAD_TIMEOUT", 600)
    monkeypatch.setattr(http, "_HEADS_BUDGET", 1_000_000)
    async with serving() as server:
        server.may_answer.set()
        small = await server.connect(b"POST / HTTP/1.1\r\n")
        large = await server.connect(b"POST / HTTP/1.1\r\n" + b"a: b\r\n" * 10_000)
        assert await rest_of(large) == b""
        server.writers[0].write(b"\r\n")
        assert await small.readline() == b"HTTP/1.1 200 OK\r\n"


@pytest.mark.parametrize("framing", [b"content-length: 11", b"transfer-encoding: chunked"])
async def test_a_body_that_arrives_at_once_is_held_to_its_limit(monkeypatch, framing):
    monkeypatch.setattr(bodies, "read_body", partial(bodies.read_body, limit=10))
    body = b"b\r\n%b\r\n0\r\n\r\n" % bytes(11) if b"chunked" in framing else bytes(11)
    async with serving() as server:
        server.may_answer.set()
        reader = await server.connect(b"POST / HTTP/1.1\r\n%b\r\n\r\n%b" % (framing, body))
        assert (await reader.readline()).startswith(b"HTTP/1.1 413")
