"""Many async calls at once, each on an httpx client that has one connection.

For every request, httpx's own pool looks over all its connections and waiters, which soon costs
more than the request.
"""

import asyncio
from typing import Any

import httpx

_MAX_CONNECTIONS = 100


class AsyncConnectionPool:
    """Sends each request on an idle httpx client, with up to 100 in flight."""

    def __init__(self, *, timeout: float, verify: Any, **options: Any) -> None:
        # One context for all, since loading the authorities takes longer than a hundred calls.
        self._options = {"timeout": timeout, "verify": httpx.create_ssl_context(verify), **options}
        self._timeout = timeout
        self._all: list[httpx.AsyncClient] = []
        self._idle = [self._new_client()]
        self._slots = asyncio.Semaphore(_MAX_CONNECTIONS)
        self.build_request = self._idle[0].build_request

    async def send(self, request: httpx.Request) -> httpx.Response:
        try:
            async with asyncio.timeout(self._timeout):
                await self._slots.acquire()
        except TimeoutError:
            raise httpx.PoolTimeout("every connection is busy") from None
        client = self._idle.pop() if self._idle else self._new_client()
        try:
            return await client.send(request)
        finally:
            self._idle.append(client)
            self._slots.release()

    async def aclose(self) -> None:
        for client in self._all:
            await client.aclose()

    def _new_client(self) -> httpx.AsyncClient:
        self._all.append(httpx.AsyncClient(**self._options))
        return self._all[-1]
