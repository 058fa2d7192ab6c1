"""Requests that an HTTP client would not leave unfinished."""

import asyncio
import json
from contextlib import suppress


async def answer_to(site, opening, pieces=()):
    """The status and body of an answer that comes although the request never ends."""
    reader, writer = await asyncio.open_connection(site.http.base_url.host, site.http.base_url.port)
    answer = asyncio.create_task(reader.readuntil(b"}"))
    try:
        with suppress(ConnectionError):
            for piece in (opening.encode(), *pieces):
                writer.write(piece)
                await writer.drain()
        head, _, body = (await asyncio.wait_for(answer, 60)).partition(b"\r\n\r\n")
    finally:
        writer.transport.abort()
    return int(head.split()[1]), json.loads(body)


def opening_of(site, request, framing):
    key = site.http.headers["authorization"]
    return (
        f"{request} HTTP/1.1\r\nhost: pabal\r\nauthorization: {key}\r\n"
        f"content-type: application/json\r\n{framing}\r\n\r\n"
    )
