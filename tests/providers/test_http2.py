"""The HTTP/2 engine, given frames that the simulators never send."""

import asyncio
from math import inf

import hpack
import pytest
from hyperframe import frame

from pabal.providers.http import exchange
from pabal.providers.http.exchange import Request
from pabal.providers.http.http2 import Http2

REFUSED = 7


def headers(status=b"200", flags=(), **more):
    block = hpack.Encoder().encode([(b":status", status), *more.items()])
    return frame.HeadersFrame(1, block, flags=["END_HEADERS", *flags])


def reset(code):
    return frame.RstStreamFrame(1, error_code=code)


def start(http, fields=()):
    result = asyncio.get_running_loop().create_future()
    http.send(Request("/", None, (), b"body", inf, inf, inf, result), fields)
    http.data_to_send()
    return result


@pytest.fixture
def http():
    engine = Http2(b"localhost")
    engine.receive(frame.SettingsFrame(0).serialize())
    engine.data_to_send()
    return engine


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([headers(b"103"), headers(flags=["END_STREAM"])], 200),
        ([headers(flags=["END_STREAM"]), reset(0)], 200),
        ([reset(REFUSED)], exchange.REFUSED_STREAM),
        ([frame.GoAwayFrame(0, last_stream_id=0)], exchange.REFUSED_STREAM),
        ([headers(), reset(REFUSED)], exchange.STREAM_RESET),
        ([headers(), frame.DataFrame(1, b"half"), reset(0)], exchange.STREAM_RESET),
        ([reset(0)], exchange.STREAM_RESET),
    ],
)
async def test_only_a_whole_response_counts_and_only_a_refusal_is_retried(http, frames, expected):
    result = start(http)
    http.receive(b"".join(each.serialize() for each in frames))
    assert getattr(result.result(), "status", result.result()) == expected
    assert not http.streams


@pytest.mark.parametrize(
    "data",
    [
        b"HTTP/1.1 400 Bad Request\r\n\r\n",
        frame.WindowUpdateFrame(0, window_increment=2**31 - 1).serialize(),
        frame.HeadersFrame(1, b"\xff" * 9, flags=["END_HEADERS"]).serialize(),
    ],
)
async def test_a_protocol_error_finishes_the_connection_and_claims_no_refusal(http, data):
    result = start(http)
    http.receive(data)
    http.data_to_send()
    assert http.finished
    assert not result.done()


async def test_a_malformed_status_is_no_response(http):
    result = start(http)
    http.receive(headers(b"ok", ["END_STREAM"]).serialize())
    http.data_to_send()
    assert http.finished or result.result() == exchange.STREAM_RESET


async def test_headers_too_long_to_write_end_their_request_at_once(http):
    assert start(http, ((b"long", b"x" * 100_000),)).result() == exchange.REFUSED_STREAM
    assert not http.streams


def test_a_ping_is_acknowledged(http):
    http.receive(frame.PingFrame(0, b"12345678").serialize())
    assert http.data_to_send() == frame.PingFrame(0, b"12345678", flags=["ACK"]).serialize()
