"""What every process serves, whatever its roles: health, readiness and metrics."""

import asyncio
from collections.abc import Awaitable
from typing import Literal

from msgspec import Struct
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pabal.framework.http.endpoints import json_response
from pabal.framework.wiring import Wiring
from pabal.server.metrics_page import MetricsPage

_PING_TIMEOUT = 2.0


class Health(Struct):
    status: Literal["ok", "degraded", "unavailable"]
    checks: dict[str, bool]


class Probes:
    """Serves /healthz, /readyz and /metrics."""

    def __init__(self, wiring: Wiring) -> None:
        self._backends = wiring.backends
        self._metrics_page = MetricsPage(wiring)

    def routes(self) -> list[Route]:
        return [
            Route("/healthz", self._health),
            Route("/readyz", self._readiness),
            Route("/metrics", self._metrics),
        ]

    async def _health(self, _: Request) -> Response:
        # A process exits when any of its parts dies, so one that answers is healthy.
        return json_response(Health("ok", {}))

    async def _readiness(self, _: Request) -> Response:
        log, state, database = await asyncio.gather(
            _is_reachable(self._backends.intake_log.ping()),
            _is_reachable(self._backends.state.ping()),
            _is_reachable(self._backends.database.ping()),
        )
        checks = {"log": log, "state": state, "store": database}
        # Only the log is needed to accept a message. Failing on the rest would turn a partial
        # outage into a full one, by taking every process out of the load balancer.
        if not log:
            return json_response(Health("unavailable", checks), 503)
        return json_response(Health("ok" if state and database else "degraded", checks))

    async def _metrics(self, _: Request) -> Response:
        return Response(await self._metrics_page.page(), media_type=CONTENT_TYPE_LATEST)


async def _is_reachable(ping: Awaitable[None]) -> bool:
    try:
        await asyncio.wait_for(ping, _PING_TIMEOUT)
    except Exception:
        return False
    return True
