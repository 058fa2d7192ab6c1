"""Waits at start-up for unavailable back ends, and meanwhile answers HTTP requests with 503."""

import asyncio
import logging
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pabal.framework.http.endpoints import json_response
from pabal.framework.http.problems import Problem
from pabal.framework.http.routing import application
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.state.interface import StateUnavailable
from pabal.log import LogUnavailable
from pabal.server.http import HttpServer
from pabal.server.probes import Health
from pabal.settings import Settings

logger = logging.getLogger(__name__)
T = TypeVar("T")

_PAUSE = 1.0
# The drivers give the reason for a refused connection only as text.
_WRONG_SETTINGS = re.compile(
    "(password|authenticat|authoriz|certificate|permission denied|does not exist|encoding must"
    "|URL must|no such database|unsupported startup parameter|statement pooling mode)"
    r'\w*\b(?![-.:]\w|")',  # Not as part of a host's name.
    re.IGNORECASE,
)


async def when_ready(
    start: Callable[[], Awaitable[T]],
    settings: Settings,
    listener: socket.socket,
    stop: asyncio.Event,
) -> T | None:
    """Retry `start` while a back end is unavailable. Return its result, or None if `stop` is set.

    Meanwhile /healthz succeeds and every other path gets a 503. Errors that waiting cannot fix,
    such as a wrong password or unusable embedded files, are raised at once.
    """
    serving = cause = None
    http = HttpServer(
        application([Route("/healthz", _alive), Route("/{path:path}", _StillStarting())])
    )
    try:
        while not stop.is_set():
            try:
                return await start()
            except (LogUnavailable, StateUnavailable, StoreUnavailable) as error:
                if not settings.kafka or _WRONG_SETTINGS.search(str(error)):
                    raise
                if str(error) != cause:
                    cause = str(error)
                    logger.error("waiting for a back end in order to start", extra={"cause": cause})
            # On a copy of the socket, since a server closes the one that it is given.
            serving = serving or asyncio.create_task(http.serve([listener.dup()]))
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _PAUSE)
        return None
    finally:
        if serving:
            http.should_exit = True
            await serving


async def _alive(_: Request) -> Response:
    return json_response(Health("ok", {}))


class _StillStarting:
    """Answers every request with 503. It is an ASGI application so that it matches any method."""

    async def __call__(self, *_: object) -> None:
        raise Problem.try_again("starting", "This process is waiting for a back end.")
