"""When this process has no file descriptors left, no vendor is blamed."""

import asyncio
import resource
from contextlib import contextmanager
from time import monotonic

from pabal.delivery.routing.breaker import Breaker
from pabal.domain.outcomes import Verdict
from pabal.providers.http import Transport, exchange
from pabal.providers.smtp import Smtp, SmtpSettings
from tests.providers.test_smtp import delivery
from tests.support.services import free_port


@contextmanager
def no_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


async def test_a_request_waits_for_a_descriptor_and_then_leaves():
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        transport = Transport(f"http://localhost:{server.sockets[0].getsockname()[1]}", None)
        with no_descriptors():
            patient = transport.get("/", monotonic() + 60)
            assert await transport.get("/", monotonic() + 0.4) == exchange.OUT_OF_DESCRIPTORS
        assert (await patient).status == 204
        transport.close()


async def test_a_mail_server_is_not_blamed():
    settings = SmtpSettings(host="127.0.0.1", port=free_port(), sender="shop@example.com")
    smtp = Smtp("mail", settings, None)
    assert await smtp.send(delivery(), 30) == exchange.CONNECT_FAILED
    with no_descriptors():
        assert await smtp.send(delivery(), 30) == exchange.OUT_OF_DESCRIPTORS


def test_the_lack_is_retried_and_opens_no_breaker():
    breaker = Breaker()
    assert exchange.OUT_OF_DESCRIPTORS.verdict is Verdict.RETRY
    assert not any(breaker.record(exchange.OUT_OF_DESCRIPTORS, now, now) for now in range(50))
