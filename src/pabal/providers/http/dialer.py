"""Opens connections to one origin: name look-up, TCP, the outbound proxy, and TLS."""

import asyncio
import logging
import socket
import ssl
from base64 import b64encode
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import cast
from urllib import request as urllib
from urllib.parse import SplitResult, unquote, urlsplit

from aiohappyeyeballs import start_connection

from pabal.domain.outcomes import Outcome
from pabal.providers.http import exchange
from pabal.providers.http.descriptors import is_out_of_descriptors
from pabal.providers.http.origin import is_loopback
from pabal.providers.http.trust import tls_context

logger = logging.getLogger(__name__)

_PORTS = {"http": 80, "https": 443}
_KEEPALIVE_IDLE = getattr(socket, "TCP_KEEPIDLE", None) or vars(socket)["TCP_KEEPALIVE"]  # macOS
_MAX_PROXY_ANSWER_BYTES = 64 << 10


class Dialed(asyncio.Protocol):
    """A new connection, which keeps what it receives until another protocol takes it over."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.received = b""
        self.lost = False
        self._changed = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.received += data
        self._changed.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost = True
        self._changed.set()

    async def read_status(self) -> str:
        """Consume the head of a proxy's response, and return its status code."""
        while b"\r\n\r\n" not in self.received:
            if self.lost or len(self.received) > _MAX_PROXY_ANSWER_BYTES:
                raise ConnectionError("the proxy did not answer")
            self._changed.clear()
            await self._changed.wait()
        head, self.received = self.received, b""
        return head[9:12].decode("latin-1")


class Dialer:
    """Connects to an origin, through the proxy that the environment names for it, if any."""

    def __init__(self, origin: str, ca_file: Path | None) -> None:
        self._url = url = urlsplit(origin.rstrip("/"))
        self._ca_file = ca_file
        self._proxy = proxy = proxy_for(url)
        self.authority = url.netloc.rpartition("@")[2].encode()
        self.path_prefix = url.path
        self.headers = _basic_auth("authorization", url)
        """Header lines that every request needs."""
        if proxy and url.scheme == "http":  # Plain HTTP is forwarded, not tunnelled.
            self.path_prefix = f"http://{self.authority.decode()}{url.path}"
            self.headers += _basic_auth("proxy-authorization", proxy)

    async def dial(self) -> Dialed | Outcome:
        """Return an open connection, or the outcome for the request that needed it."""
        try:
            return await self._connect()
        except (OSError, ValueError, LookupError) as error:
            if is_out_of_descriptors():
                return exchange.OUT_OF_DESCRIPTORS
            if isinstance(error, ssl.SSLCertVerificationError):
                return exchange.UNTRUSTED
            if isinstance(error, ssl.SSLError):
                return exchange.TLS_FAILED
            unknown_host = isinstance(error, socket.gaierror | UnicodeError)
            return exchange.DNS_FAILED if unknown_host else exchange.CONNECT_FAILED

    def _tls(self) -> ssl.SSLContext:
        try:
            return tls_context(self._ca_file)
        except OSError as error:
            raise ssl.SSLCertVerificationError("the CA file cannot be read") from error

    async def _connect(self) -> Dialed:
        loop, peer = asyncio.get_running_loop(), self._proxy or self._url
        if peer.scheme not in _PORTS:
            logger.error("a proxy must be http:// or https://, not %s://", peer.scheme)
            raise ConnectionError
        host, port = peer.hostname, peer.port or _PORTS[peer.scheme]
        addresses = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        sock = await start_connection(addresses, happy_eyeballs_delay=0.2)
        _, dialed = await loop.create_connection(Dialed, sock=sock)
        try:
            # Keeps a NAT from forgetting an idle connection, and finds one that has died.
            sock = dialed.transport.get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            sock.setsockopt(socket.IPPROTO_TCP, _KEEPALIVE_IDLE, 60)
            if self._proxy and self._proxy.scheme == "https":
                await _start_tls(dialed, ssl.create_default_context(), host)
            if self._url.scheme == "https":
                if self._proxy:
                    await self._open_tunnel(dialed, self._proxy)
                await _start_tls(dialed, self._tls(), self._url.hostname)
            if dialed.lost:
                raise ConnectionError
        except BaseException:
            dialed.transport.abort()
            raise
        return dialed

    async def _open_tunnel(self, dialed: Dialed, proxy: SplitResult) -> None:
        target = self.authority if self._url.port else self.authority + b":443"
        lines = [b"CONNECT %s HTTP/1.1" % target, b"host: " + target]
        lines += _basic_auth("proxy-authorization", proxy)
        dialed.transport.write(b"\r\n".join([*lines, b"", b""]))
        if not (status := await dialed.read_status()).startswith("2"):
            logger.warning("the proxy answered %r when asked for %s", status, target.decode())
            raise ConnectionError


async def _start_tls(dialed: Dialed, context: ssl.SSLContext, host: str | None) -> None:
    loop = asyncio.get_running_loop()
    secured = await loop.start_tls(dialed.transport, dialed, context, server_hostname=host)
    if secured is None:
        raise ConnectionError
    dialed.transport = secured


def proxy_for(url: SplitResult) -> SplitResult | None:
    """Return the proxy that `https_proxy`, `http_proxy`, `all_proxy` and `no_proxy` choose."""
    proxies, host = urllib.getproxies_environment(), url.hostname or ""
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or is_loopback(url.geturl()):
        return None
    if urllib.proxy_bypass_environment(host, proxies):  # type: ignore[attr-defined]
        return None
    for network in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ip_address(host) in ip_network(network.strip(), strict=False):
                return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _basic_auth(header: str, url: SplitResult) -> list[bytes]:
    if url.username is None:
        return []
    secret = b64encode(unquote(f"{url.username}:{url.password or ''}").encode())
    return [f"{header}: Basic ".encode() + secret]
