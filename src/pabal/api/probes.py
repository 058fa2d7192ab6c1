"""What every process serves, whatever its roles: health, readiness and metrics."""

import asyncio
import os
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pabal.api.endpoints import json_response
from pabal.consumer.metrics import ConsumerCollector
from pabal.pipeline.wiring import Wiring

_PING_TIMEOUT = 2.0


class Health(Struct):
    status: Literal["ok", "degraded", "unavailable"]
    checks: dict[str, bool]


@dataclass(frozen=True)
class Probes:
    wiring: Wiring

    def routes(self) -> list[Route]:
        return [
            Route("/healthz", self._health),
            Route("/readyz", self._readiness),
            Route("/metrics", self._metrics),
        ]

    async def _health(self, _: Request) -> Response:
        # A process with a dead part exits, so one that answers is whole.
        return json_response(Health("ok", {}))

    async def _readiness(self, _: Request) -> Response:
        log, state, store = await asyncio.gather(
            _answers(self.wiring.backends.intake_log.ping()),
            _answers(self.wiring.backends.state.ping()),
            _answers(self.wiring.backends.store.ping()),
        )
        checks = {"log": log, "state": state, "store": store}
        # Only the log is needed to accept a message. Failing on the rest would turn a partial
        # outage into a full one, by taking every process out of the load balancer.
        if not log:
            return json_response(Health("unavailable", checks), 503)
        return json_response(Health("ok" if state and store else "degraded", checks))

    async def _metrics(self, _: Request) -> Response:
        registry = REGISTRY
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            registry = CollectorRegistry()
            MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        page = generate_latest(registry) + generate_latest(
            ConsumerCollector(*self.wiring.consumers)
        )
        return Response(page, media_type=CONTENT_TYPE_LATEST)


async def _answers(ping: Awaitable[None]) -> bool:
    try:
        await asyncio.wait_for(ping, _PING_TIMEOUT)
    except Exception:
        return False
    return True
