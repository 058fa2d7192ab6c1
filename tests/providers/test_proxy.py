"""The transport through an outbound proxy, which takes every request to a server on loopback."""

import asyncio
import os
import ssl
from contextlib import AsyncExitStack, closing, suppress
from time import monotonic
from urllib.parse import urlsplit

import pytest
import trustme
import uvloop

from pabal.providers.http import Transport, exchange
from pabal.providers.http.dialer import proxy_for
from tests.providers.deliveries import LONG

LOGIN = b"proxy-authorization: Basic bWU6cEBzcw==\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.fixture(autouse=True)
def no_inherited_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def post(request, tmp_path, monkeypatch):
    """Returns the answer, and the heads of the requests that the proxy and the vendor read."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("vendor.test", "127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca_file := tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))

    async def run(origin, proxy):
        heads, handlers = [], []

        async def copy(reader, writer):
            with suppress(OSError), closing(writer):
                while data := await reader.read(65536):
                    writer.write(data)

        async def serve(reader, writer):
            handlers.append(asyncio.current_task())
            with closing(writer):
                heads.append(head := await reader.readuntil(b"\r\n\r\n"))
                if not head.startswith(b"CONNECT"):
                    await reader.readexactly(4)
                    writer.write(OK)
                elif LOGIN not in head:
                    writer.write(b"HTTP/1.1 407 Sign in\r\n\r\n")
                else:
                    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", vendor)
                    writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
                    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

        async with AsyncExitStack() as stack:

            async def listen(context):
                server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)
                return (await stack.enter_async_context(server)).sockets[0].getsockname()[1]

            vendor, port = await listen(tls), await listen(tls if "https" in proxy else None)
            monkeypatch.setenv("all_proxy", f"{proxy}127.0.0.1:{port}")
            with closing(Transport(origin, ca_file)) as transport:
                answer = await transport.post("/send", b"body", monotonic() + LONG)
            await asyncio.gather(*handlers)
            await asyncio.sleep(0.05)  # For the servers' TLS to shut down.
        return getattr(answer, "body", answer), heads

    return lambda origin, proxy: request.param(run(origin, proxy))


@pytest.mark.parametrize("scheme", ["", "http://", "https://"])
def test_https_is_tunnelled_and_only_the_proxy_sees_its_password(post, scheme):
    answer, (at_proxy, at_vendor) = post("https://vendor.test", f"{scheme}me:p%40ss@")
    assert answer == b"ok"
    assert at_proxy.startswith(b"CONNECT vendor.test:443 HTTP/1.1\r\n")
    assert at_vendor.startswith(b"POST /send HTTP/1.1\r\nhost: vendor.test\r\n")
    assert LOGIN not in at_vendor


def test_plain_http_is_forwarded(post):
    answer, (at_proxy,) = post("http://vendor.test:81", "me:p%40ss@")
    assert answer == b"ok"
    assert at_proxy.startswith(b"POST http://vendor.test:81/send HTTP/1.1\r\n")
    assert LOGIN in at_proxy


@pytest.mark.parametrize(
    ("origin", "proxy", "outcome", "logged"),
    [
        ("https://vendor.test", "me:wrong@", exchange.CONNECT_FAILED, "407"),
        ("https://vendor.test", "socks5://", exchange.CONNECT_FAILED, "not socks5://"),
        ("https://another.test", "me:p%40ss@", exchange.UNTRUSTED, ""),
    ],
)
def test_a_failure_on_the_way_sends_nothing(post, caplog, origin, proxy, outcome, logged):
    answer, heads = post(origin, proxy)
    assert answer == outcome
    assert all(head.startswith(b"CONNECT") for head in heads)
    assert logged in caplog.text


@pytest.mark.parametrize(
    ("host", "proxied"),
    [("a.test", True), ("a.corp", False), ("10.1.2.3", False), ("localhost", False)],
)
def test_no_proxy_and_loopback_go_direct(monkeypatch, host, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", ".corp, 10.0.0.0/8")
    assert bool(proxy_for(urlsplit(f"https://{host}"))) is proxied
