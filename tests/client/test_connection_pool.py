import asyncio

import httpx
import pytest

from pabal.client.connection_pool import AsyncConnectionPool
from tests.support.waiting import until


async def test_a_hundred_calls_run_at_once_and_the_next_waits_for_its_time_limit():
    begun, go_on = [], asyncio.Event()

    async def answer(request):
        begun.append(request)
        await go_on.wait()
        return httpx.Response(204)

    pool = AsyncConnectionPool(timeout=0.05, verify=True, transport=httpx.MockTransport(answer))
    request = pool.build_request("GET", "http://127.0.0.1/")
    calls = asyncio.gather(*(pool.send(request) for _ in range(100)))
    await until(lambda: len(begun) == 100)
    with pytest.raises(httpx.PoolTimeout):
        await pool.send(request)
    go_on.set()
    assert {each.status_code for each in [*await calls, await pool.send(request)]} == {204}
    await pool.aclose()
    with pytest.raises(RuntimeError, match="closed"):
        await pool.send(request)
