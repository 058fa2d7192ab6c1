"""The transport over HTTP/1.1, and its rules."""

import asyncio
import re
from time import monotonic

import pytest

from pabal.providers.http import Response, Transport, connection, exchange
from pabal.providers.http.exchange import MAX_ANSWER_BYTES
from pabal.providers.http.transport import connections_wanted
from pabal.providers.http.window import MAX_STREAMS, SILENT_SWEEPS, Window
from tests.providers.deliveries import LONG
from tests.support.waiting import until

ANSWERS = {
    b"/ok": b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
    b"/last": b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok",
    b"/moved": b"HTTP/1.1 307 Moved\r\nLocation: /ok\r\nContent-Length: 0\r\n\r\n",
    b"/hints": b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
    b"/chunks": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    b"/twice": b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 408 Late\r\n\r\n",
    b"/no-length/close": b"HTTP/1.0 200 OK\r\n\r\nok",
    b"/short/close": b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok",
    b"/garbage": b"220 mail server\r\n",
    b"/huge": b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (MAX_ANSWER_BYTES + 1),
}


class OldServer(asyncio.Protocol):
    """Closes the connection on a path that ends in /close."""

    def __init__(self, paths):
        self.paths = paths
        self.unread = b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.unread += data
        if request := re.fullmatch(rb"GET (\S+) .*\r\n\r\n", self.unread, re.DOTALL):
            self.unread = b""
            self.paths.append(f"GET {request[1].decode()}")
            self.transport.write(ANSWERS[b"/ok"])
        elif request := re.fullmatch(rb"POST (\S+) .*\r\n\r\nbody", self.unread, re.DOTALL):
            self.unread = b""
            self.paths.append(request[1].decode())
            self.transport.write(ANSWERS.get(request[1], b""))
            if request[1].endswith(b"/close"):
                self.transport.close()


@pytest.fixture
def paths():
    return []


@pytest.fixture
async def transport(paths):
    peers = []

    def accept():
        peers.append(OldServer(paths))
        return peers[-1]

    async with await asyncio.get_running_loop().create_server(accept, "127.0.0.1", 0) as server:
        transport = Transport(f"http://localhost:{server.sockets[0].getsockname()[1]}", None)
        yield transport
        transport.close()
        await until(lambda: all(peer.transport.is_closing() for peer in peers))


@pytest.fixture
def post(transport):
    return lambda path, **options: transport.post(path, b"body", monotonic() + LONG, **options)


async def test_gets_and_posts_take_turns_on_one_connection(transport, post, paths):
    for _ in range(2):
        assert (await transport.get("/list?page=2", monotonic() + LONG)).body == b"ok"
        assert (await post("/ok")).body == b"ok"
    assert paths == ["GET /list?page=2", "/ok"] * 2


@pytest.mark.parametrize("path", ["/ok", "/last"])
async def test_a_burst_goes_out_once_each(post, paths, path):
    answers = await asyncio.gather(*(post(path) for _ in range(200)))
    assert {(answer.status, answer.body) for answer in answers} == {(200, b"ok")}
    assert len(paths) == 200


@pytest.mark.parametrize("earlier", [[], ["/ok"]])
async def test_a_close_without_an_answer_is_unknown_and_not_resent(post, paths, earlier):
    for path in earlier:
        await post(path)
    assert await post("/close") == exchange.CONNECTION_LOST
    assert (await post("/ok")).status == 200
    assert paths == [*earlier, "/close", "/ok"]


async def test_a_request_that_is_no_longer_wanted_does_not_leave(post, paths):
    assert await post("/last", wanted=lambda: False) == exchange.EXPIRED
    assert (await post("/ok", wanted=lambda: True)).status == 200
    assert paths == ["/ok"]


async def test_with_half_its_time_gone_a_request_is_not_sent_and_its_connection_is_kept(
    post, paths, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(connection, "monotonic", lambda: monotonic() + 0.6 * LONG)
        assert await post("/first") == exchange.CONNECT_TIMEOUT
        assert await post("/last") == exchange.QUEUE_TIMEOUT
    monkeypatch.delattr("pabal.providers.http.dialer.Dialer.dial")
    assert (await post("/ok")).status == 200
    assert paths == ["/ok"]


@pytest.mark.parametrize("path", ["/hints", "/chunks", "/twice", "/no-length/close"])
async def test_every_form_of_answer_is_read_and_leaves_nothing_for_the_next(post, path):
    answers = [await post(path), await post("/ok")]
    assert [(answer.status, answer.body) for answer in answers] == [(200, b"ok")] * 2


async def test_a_broken_answer_is_unknown(post):
    assert await post("/short/close") == exchange.CONNECTION_LOST
    assert await post("/garbage") == exchange.UNREADABLE


async def test_a_path_cannot_add_a_line_to_the_request(transport, paths):
    await transport.get("/a b\r\nx: 한", monotonic() + LONG)
    assert paths == ["GET /a%20b%0D%0Ax:%20%ED%95%9C"]


async def test_a_redirect_is_not_followed(post, paths):
    assert (await post("/moved")).status == 307
    assert paths == ["/moved"]


async def test_an_endless_answer_is_not_read(post):
    assert await post("/huge") == exchange.UNREADABLE
    assert (await post("/ok")).status == 200


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        ("0", 0),
        ("Thu, 01 Jan 1970 00:01:40 GMT", 40),
        ("Thu Jan  1 00:01:40 1970", 40),
        ("Thu, 01 Jan 1970 00:00:01 GMT", 0),
        ("Thu, 01 Jan 99999 00:00:01 GMT", None),
        ("-5", None),
        ("soon", None),
        ("", None),
    ],
)
def test_retry_after_is_seconds_or_a_date(value, seconds):
    headers = ((b"x-retry-after", b"7"), (b"retry-after", value.encode()))
    assert Response(429, headers=headers).retry_after(now=60) == seconds


@pytest.mark.parametrize(
    ("requests", "widths", "wanted"),
    [(1, [], 1), (10_000, [], 100), (150, [100] * 9, 2), (99, [1], 1), (99, [1] * 8, 8)],
)
def test_the_pool_grows_with_the_queue_and_doubles_when_narrow(requests, widths, wanted):
    assert connections_wanted(requests, widths) == wanted


def quiet_window(*, asked):
    window = Window()
    window.answered()
    if asked:
        window.asked()
    for _ in range(SILENT_SWEEPS):
        window.swept()
    return window


def test_a_suspect_connection_is_trusted_again_when_it_answers():
    window = quiet_window(asked=True)
    assert window.size == 0
    window.answered()
    assert window.size == MAX_STREAMS


def test_a_connection_quiet_since_before_a_time_out_must_prove_itself_again():
    window = quiet_window(asked=False)
    assert window.size == MAX_STREAMS
    window.timed_out(answers_at_start=0, in_flight=0)
    assert window.size == 1
