"""Many clients at once, large, slow or idle, against a real server whose memory is watched."""

import asyncio
import json
import resource
from contextlib import asynccontextmanager, suppress

import pytest

from pabal.framework.http.bodies import MAX_BODY_BYTES
from tests.limits.watching import MIB, peak_memory
from tests.limits.wire import opening_of
from tests.support import site as sites
from tests.support.site import fcm_token, open_site, open_site_on, push
from tests.support.waiting import until

PROVIDERS = {"android": {}, "solapi": {}, "mail": {}}


@asynccontextmanager
async def clients(site, count, opening="", body=b""):
    """Connections that each send so much, as far as the server takes it, and then fall silent."""

    async def send(writer):
        with suppress(ConnectionError):
            writer.write(opening.encode())
            for start in range(0, len(body), MIB):
                writer.write(memoryview(body)[start : start + MIB])
                await writer.drain()

    address = site.http.base_url.host, site.http.base_url.port
    streams, sending = [], []
    try:
        for _ in range(count):
            streams.append(await asyncio.open_connection(*address))
            sending.append(asyncio.create_task(send(streams[-1][1])))
        yield [reader for reader, _ in streams], sending
    finally:
        for _, writer in streams:
            writer.transport.abort()
        await asyncio.gather(*sending)


def many_values():
    """8 MiB, and nearly the most values."""
    variables = {str(n): "x" * 20 for n in range(240)}
    to = [{"user": f"nobody-{n}", "variables": variables} for n in range(1000)]
    return json.dumps(push({}, lane="bulk") | {"to": to}).ljust(MAX_BODY_BYTES)


def much_content():
    """A short request that expands to 16 MiB."""
    to = [{"user": f"nobody-{n}", "variables": {"n": str(n)}} for n in range(500)]
    fields = {"title": "News", "body": "#{n}" + "x" * 32_000}
    return json.dumps({"channel": "email", "lane": "bulk", "to": to, **fields})


@pytest.mark.parametrize(
    ("back_end", "make"),
    [("embedded", many_values), ("embedded", much_content), ("cluster", much_content)],
)
async def test_24_large_requests_at_once_are_all_accepted_in_turn(
    back_end, make, request, tmp_path
):
    async with open_site_on(back_end, request, tmp_path, providers=PROVIDERS, start=False) as site:
        await site.start("--roles", "api")
        at_rest, body = peak_memory(site), make().encode()
        large = [
            asyncio.create_task(site.http.post("/v1/messages", content=body, timeout=200))
            for _ in range(24)
        ]
        await asyncio.wait(large, return_when=asyncio.FIRST_COMPLETED)
        await site.send(push({"fcm": fcm_token()}))
        overtook = not all(each.done() for each in large)
        assert [answer.status_code for answer in await asyncio.gather(*large)] == [202] * 24
        assert overtook
        assert peak_memory(site) - at_rest < 250 * MIB


async def test_unfinished_posts_take_little_memory_and_hold_up_no_other_caller(tmp_path):
    async with open_site(tmp_path, providers=PROVIDERS) as site:
        await site.fate(push({"fcm": fcm_token()}))
        other = await site.create_key("orders", "send")
        at_rest, length = peak_memory(site), f"content-length: {MAX_BODY_BYTES}"
        keyless = f"POST /receipts/solapi HTTP/1.1\r\nhost: pabal\r\n{length}\r\n\r\n"
        keyed, all_but_one = opening_of(site, "POST /v1/messages", length), bytes(8 * MIB - 1)
        async with (
            clients(site, 100, keyless, all_but_one) as (_, keyless_posts),
            clients(site, 100, keyed, all_but_one) as (_, keyed_posts),
        ):
            for posts in (keyless_posts, keyed_posts):
                await until(lambda posts=posts: sum(post.done() for post in posts) >= 4)
            large = json.dumps(push({"fcm": fcm_token()})).ljust(MAX_BODY_BYTES)
            answer = await site.http.post("/v1/messages", content=large, headers=other)
            assert answer.status_code == 202
            assert (await site.fate(push({"fcm": fcm_token()})))["status"] == "sent"
            for size in (2, 100_000):  # It is read, and only then found to lack its signature.
                answer = await site.http.post("/receipts/solapi", content=b"[]".ljust(size))
                assert answer.status_code == 401
            assert peak_memory(site) - at_rest < 200 * MIB


def limit_descriptors(monkeypatch, option):
    shell = ["sh", "-c", f'ulimit {option} && exec "$@"', "sh"]
    monkeypatch.setattr(sites, "PABAL", [*shell, *sites.PABAL])


async def test_idle_clients_leave_descriptors_for_sending(tmp_path, monkeypatch):
    limit_descriptors(monkeypatch, "-Sn 256 && ulimit -Hn 512")
    async with open_site(tmp_path, providers=PROVIDERS) as site:
        assert resource.prlimit(site.process.pid, resource.RLIMIT_NOFILE) == (512, 512)
        async with clients(site, 600) as (idle, _):
            await until(lambda: sum(each.at_eof() for each in idle) >= 600 - 256)
            message = await site.fate(push({"fcm": fcm_token()}))
            [delivery] = message["deliveries"]
            assert [attempt["outcome"] for attempt in delivery["attempts"]] == ["sent"]
