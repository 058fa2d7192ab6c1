"""Reads and decodes request bodies, within limits on their size, speed and memory."""

import asyncio
import math
from codecs import BOM_UTF8
from collections import deque

import msgspec
from starlette.requests import Request
from starlette.types import Message

from pabal.framework.http.memory_budget import SMALL_BYTES, MemoryBudget, RequestMemory
from pabal.framework.http.problems import Problem
from pabal.infra.field_errors import invalid_field
from pabal.infra.json_documents import MAX_VALUES, decode, has_too_many_values, most_values_in

MAX_BODY_BYTES = 8 * 1024 * 1024
BODY_TIMEOUT = 30.0
SLOWEST_BYTES_A_SECOND = 256 * 1024
"""The minimum speed of a large body while other requests wait for the memory it has reserved."""

BUFFERED_BYTES = "pabal.buffered_bytes"
"""A key in a request's ASGI scope. The server sets it to the body's size once all has arrived."""

_KEYLESS_START = 4096
"""What a request without an API key may buffer before it reserves memory."""
_BYTES_PER_VALUE = 100
_TICKS_PER_SECOND = 10


def declared_length(request: Request) -> int:
    """Return the request's Content-Length, or 0 if it has none."""
    # The server lets through more leading zeros than `int` takes.
    return int(request.headers.get("content-length", "").strip().lstrip("0") or 0)


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    """Read the whole body, and reserve the memory to parse it until the request ends.

    A large body may have to wait for memory. Raises a `Problem` if the body is too long, too slow
    or cut short. One whose Content-Length is over `limit` is refused without being read.
    """
    memory = RequestMemory.of(request)
    start = _KEYLESS_START if memory.caller is None else SMALL_BYTES
    if request.scope.get(BUFFERED_BYTES, math.inf) <= min(start, limit):
        return _chunk_of(await request.receive())  # It needs neither a timer nor a reservation.
    declared = declared_length(request)
    if declared > limit:
        raise _too_large(f"is over {limit:,} bytes")
    budgets, reader = memory.body_budgets, _BodyReader(request, limit)
    try:
        if not await reader.read_start(start):
            await memory.reserve(budgets.arriving, declared or limit)
            await reader.read_rest(budgets.arriving)
        body = bytes(reader.received)
    finally:
        reader.received.clear()  # An exception's traceback would keep it.
    if len(body) > SMALL_BYTES:
        await memory.reserve(budgets.parsed, _parsed_size(body))
    memory.release(budgets.arriving)
    return body


class _BodyReader:
    """Collects a body in two steps, each of which must end within `BODY_TIMEOUT`."""

    def __init__(self, request: Request, limit: int) -> None:
        self.received = bytearray()
        self._receive = request.receive
        self._limit = limit

    async def read_start(self, size: int) -> bool:
        """Read more than `size` bytes or to the end, and return whether the body is complete."""
        return await self._read(size, asyncio.timeout(BODY_TIMEOUT))

    async def read_rest(self, budget: MemoryBudget) -> None:
        """Read to the end. A slow sender is cut off early if other requests wait for `budget`."""
        timeout = asyncio.timeout(BODY_TIMEOUT)
        watching = asyncio.create_task(self._expire_when_slow(timeout, budget))
        try:
            await self._read(self._limit, timeout)
        finally:
            watching.cancel()

    async def _read(self, size: int, timeout: asyncio.Timeout) -> bool:
        try:
            async with timeout:
                while len(self.received) <= size:
                    if self._add(await self._receive()):
                        return True
        except TimeoutError:
            detail = "The request body arrived too slowly."
            raise Problem(408, "request_timeout", detail, headers={"Connection": "close"}) from None
        return False

    def _add(self, message: Message) -> bool:
        """Append one ASGI message to the body, and return whether it was the last."""
        self.received += _chunk_of(message)
        if len(self.received) > self._limit:
            raise _too_large(f"is over {self._limit:,} bytes")
        return not message.get("more_body")

    async def _expire_when_slow(self, timeout: asyncio.Timeout, budget: MemoryBudget) -> None:
        # A second is counted in ticks, so that a busy event loop is not held against the sender.
        sizes: deque[int] = deque(maxlen=_TICKS_PER_SECOND + 1)
        while not timeout.expired():
            sizes.append(len(self.received))
            is_slow = len(sizes) == sizes.maxlen and sizes[-1] - sizes[0] < SLOWEST_BYTES_A_SECOND
            if is_slow and budget.has_waiters:
                timeout.reschedule(0)
            await asyncio.sleep(1 / _TICKS_PER_SECOND)


def _chunk_of(message: Message) -> bytes:
    """Return the part of the body that an ASGI message carries."""
    if message["type"] == "http.disconnect":
        raise Problem(400, "malformed_json", "The request body was cut short.")
    chunk: bytes = message.get("body", b"")
    return chunk


def _parsed_size(body: bytes) -> int:
    """Estimate a parsed body's memory: the bytes, the decoded text, and an object per value."""
    values = min(most_values_in(body), MAX_VALUES)
    return 2 * len(body) + _BYTES_PER_VALUE * values


def decode_body(body: bytes, shape: type, max_values: int = MAX_VALUES) -> object:
    """Decode a JSON body into the type `shape`. Raises `Problem` or `InvalidField`."""
    if has_too_many_values(body, max_values):
        raise _too_large(f"has over {max_values:,} values")
    try:
        return decode(body.removeprefix(BOM_UTF8), shape)
    except msgspec.ValidationError as error:
        raise invalid_field(error) from None
    except msgspec.DecodeError as error:
        raise Problem(400, "malformed_json", f"The request body is not JSON: {error}") from None
    except UnicodeDecodeError:
        raise Problem(400, "malformed_json", "The request body is not UTF-8.") from None
    except RecursionError:
        raise Problem(400, "malformed_json", "The request body is nested too deeply.") from None


def _too_large(how: str) -> Problem:
    return Problem(413, "body_too_large", f"The request body {how}.")
