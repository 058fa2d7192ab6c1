"""Puts the routes together."""

from collections.abc import Awaitable, Callable, Sequence
from functools import cache

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Match, Route
from starlette.types import Scope

from pabal.alerts.api import AlertRoutes
from pabal.callbacks.api import CallbackRoutes
from pabal.campaigns.api import CampaignRoutes
from pabal.consent.api import ConsentRoutes
from pabal.dead_letters.api import DeadLetterRoutes
from pabal.delivery.intake.api import MessageRoutes
from pabal.delivery.receipts.api import Webhooks
from pabal.delivery.routing.api import WeightRoutes
from pabal.framework.http.endpoints import Endpoint, json_response
from pabal.framework.http.memory_budget import ReserveMemory
from pabal.framework.http.openapi import openapi
from pabal.framework.http.problems import EXPECTED, explain
from pabal.framework.http.services import RouteGroup, Services
from pabal.history.stats_api import StatsRoutes
from pabal.holds.api import HoldRoutes
from pabal.keys.api import KeyRoutes
from pabal.server.metrics_page import CountAnswers
from pabal.templates.api import TemplateRoutes
from pabal.users.api import UserRoutes
from pabal.users.device_api import DeviceRoutes

Guard = Callable[[Endpoint, Request], Awaitable[Response]]
"""Finds out who is calling, and then serves the endpoint."""

# A user's id may hold slashes, so the devices' path must be tried before the user's.
_GROUPS: tuple[type[RouteGroup], ...] = (
    MessageRoutes,
    StatsRoutes,
    DeviceRoutes,
    UserRoutes,
    ConsentRoutes,
    TemplateRoutes,
    CampaignRoutes,
    WeightRoutes,
    HoldRoutes,
    DeadLetterRoutes,
    KeyRoutes,
    CallbackRoutes,
    AlertRoutes,
    Webhooks,
)


def application(routes: Sequence[BaseRoute]) -> Starlette:
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys((*EXPECTED, 500), explain))
    app.add_middleware(ReserveMemory)
    app.add_middleware(CountAnswers)
    app.router.redirect_slashes = False
    return app


def route_groups(services: Services) -> list[RouteGroup]:
    """In the order in which their paths must be tried."""
    return [group(services) for group in _GROUPS]


def api_routes(services: Services, groups: Sequence[RouteGroup]) -> list[Route]:
    endpoints = [endpoint for group in groups for endpoint in group.endpoints()]
    document = cache(lambda: openapi(endpoints))

    async def describe(_: Request) -> Response:
        return json_response(document())

    def by_key(endpoint: Endpoint, request: Request) -> Awaitable[Response]:
        return endpoint.respond(request, services.keyring)

    return [
        *guarded(endpoints, by_key),
        *(route for group in groups for route in group.open_routes()),
        Route("/openapi.json", describe),
    ]


def guarded(endpoints: Sequence[Endpoint], guard: Guard) -> list[Route]:
    by_path: dict[str, dict[str, Endpoint]] = {}
    for endpoint in endpoints:
        by_path.setdefault(endpoint.path, {})[endpoint.method] = endpoint
    return [_route(path, by_method, guard) for path, by_method in by_path.items()]


def _route(path: str, by_method: dict[str, Endpoint], guard: Guard) -> Route:
    async def respond(request: Request) -> Response:
        method = "GET" if request.method == "HEAD" else request.method
        return await guard(by_method[method], request)

    kind = _RouteUnderAnId if ":path}/" in path else Route
    return kind(path, respond, methods=list(by_method))


class _RouteUnderAnId(Route):
    """A slash written as %2F is part of the id, so a user named `a/devices` can be erased too."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        last_part = self.path.rpartition("/")[2]
        if scope["raw_path"].lower().endswith(f"%2f{last_part}".encode()):
            return Match.NONE, {}
        return super().matches(scope)
