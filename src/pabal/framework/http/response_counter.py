"""Counts HTTP answers by route and status."""

from collections.abc import Awaitable
from functools import cache

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pabal.infra import metrics


class CountResponses:
    """Middleware. The label is the route's pattern, since paths hold user ids."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status = 500

        def noting(message: Message) -> Awaitable[None]:
            nonlocal status
            status = message.get("status", status)
            return send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            if scope["path"] not in _PROBES:
                route = scope["route"].path if "route" in scope else "none"
                _answers(route, status).inc()


_PROBES = {"/healthz", "/readyz", "/metrics"}


_answers = cache(metrics.ANSWERS.labels)
