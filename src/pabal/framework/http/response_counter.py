"""Counts HTTP responses by route and status."""

from collections.abc import Awaitable
from functools import cache

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pabal.infra import metrics

_PROBES = {"/healthz", "/readyz", "/metrics"}


_response_counter = cache(metrics.ANSWERS.labels)


class CountResponses:
    """Middleware that counts each response, except those to health checks and scrapes.

    The label is the route's pattern and not the path, since paths contain user ids.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status = 500

        def record_status(message: Message) -> Awaitable[None]:
            nonlocal status
            status = message.get("status", status)
            return send(message)

        try:
            await self._app(scope, receive, record_status)
        finally:
            if scope["path"] not in _PROBES:
                route = scope["route"].path if "route" in scope else "none"
                _response_counter(route, status).inc()
