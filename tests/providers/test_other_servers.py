"""The transport against HTTP/2 servers that we did not write. test_pushy.py has a third."""

import asyncio
import shutil
import signal
import socket
import sys
from contextlib import closing, suppress
from time import monotonic

import pytest
import trustme
import uvloop
from cryptography.hazmat.primitives import serialization

from pabal.providers.http import Transport, exchange
from pabal.providers.http.exchange import MAX_ANSWER_BYTES
from tests.providers.deliveries import LONG
from tests.providers.keys import pem
from tests.support.services import free_port
from tests.support.services.server import Server

ECHO = """
async def app(scope, receive, send):
    parts = [await receive()]
    while parts[-1]["more_body"]:
        parts.append(await receive())
    assert scope["http_version"] == "2"
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"".join(part["body"] for part in parts)})
"""


def granian(port):
    options = f"""--port {port} --interface asginl --ssl-certificate cert.pem --ssl-keyfile key.pem
        --http2-max-concurrent-streams 10 --workers-kill-timeout 1"""
    return [sys.executable, "-m", "granian", "echo:app", *options.split()]


def nghttpd(port):
    """With small flow-control windows, padded frames and trailers."""
    options = f"""--address 127.0.0.1 --echo-upload --max-concurrent-streams 10 --window-bits 12
        --padding 9 --trailer checked:yes {port} key.pem cert.pem"""
    return [shutil.which("nghttpd") or "/usr/sbin/nghttpd", *options.split()]


class EchoServer(Server):
    crash_signal = signal.SIGTERM  # So that Granian takes its worker along.

    def __init__(self, command, folder):
        self.port, self.ca_file, authority = free_port(), folder / "ca.pem", trustme.CA()
        leaf = authority.issue_cert("127.0.0.1")
        key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
        authority.cert_pem.write_to_path(self.ca_file)
        leaf.cert_chain_pems[0].write_to_path(folder / "cert.pem")
        (folder / "key.pem").write_text(pem(key))
        (folder / "echo.py").write_text(ECHO)
        super().__init__(command(self.port), folder)

    def is_ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


@pytest.fixture(scope="module", params=[granian, nghttpd])
def server(request, tmp_path_factory):
    with EchoServer(request.param, tmp_path_factory.mktemp("echo")) as running:
        yield running


def echo(server, *rounds):
    """Posts each round's bodies together, on uvloop as the platform does. Returns the answers."""

    async def run():
        with closing(Transport(f"https://127.0.0.1:{server.port}", server.ca_file)) as transport:
            answers = []
            for bodies in rounds:
                posts = [transport.post("/", body, monotonic() + LONG) for body in bodies]
                answers += await asyncio.gather(*posts)
            return [getattr(answer, "body", answer) for answer in answers]

    return uvloop.run(run())


def test_each_request_of_a_burst_gets_its_own_answer(server):
    bodies = [b"%d" % n * 20 for n in range(500)]
    assert echo(server, bodies) == bodies


def test_bodies_larger_than_the_flow_control_windows_arrive_whole(server):
    bodies = [bytes([n]) * 300_000 for n in range(4)] + [b""]
    assert echo(server, [b"first"], bodies) == [b"first", *bodies]


def test_an_oversized_answer_ends_only_its_own_request(server):
    answers = echo(server, [b"a"], [b"x" * (MAX_ANSWER_BYTES + 1), b"b"], [b"c"])
    assert answers == [b"a", exchange.UNREADABLE, b"b", b"c"]
