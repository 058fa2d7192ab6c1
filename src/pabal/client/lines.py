"""Many async calls at once, each on an httpx client that has one connection.

For every request, httpx's own pool looks over all its connections and waiters, which soon costs
more than the request.
"""

import asyncio
from typing import Any

import httpx

_MOST_AT_ONCE = 100


class Lines:
    def __init__(self, *, timeout: float, verify: Any, **options: Any) -> None:
        # One context for all, since loading the authorities takes longer than a hundred calls.
        self._options = {"timeout": timeout, "verify": httpx.create_ssl_context(verify), **options}
        self._timeout = timeout
        self._all: list[httpx.AsyncClient] = []
        self._idle = [self._another()]
        self._turns = asyncio.Semaphore(_MOST_AT_ONCE)
        self.build_request = self._idle[0].build_request

    async def send(self, request: httpx.Request) -> httpx.Response:
        try:
            async with asyncio.timeout(self._timeout):
                await self._turns.acquire()
        except TimeoutError:
            raise httpx.PoolTimeout("every connection is busy") from None
        line = self._idle.pop() if self._idle else self._another()
        try:
            return await line.send(request)
        finally:
            self._idle.append(line)
            self._turns.release()

    async def aclose(self) -> None:
        for line in self._all:
            await line.aclose()

    def _another(self) -> httpx.AsyncClient:
        self._all.append(httpx.AsyncClient(**self._options))
        return self._all[-1]
