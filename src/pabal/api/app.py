"""Puts the routes together."""

from collections.abc import Sequence
from functools import cache

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from pabal.api.alerts import AlertRoutes
from pabal.api.auth import Keyring
from pabal.api.callbacks import CallbackRoutes
from pabal.api.campaigns import CampaignRoutes
from pabal.api.consents import ConsentRoutes
from pabal.api.dead_letters import DeadLetterRoutes
from pabal.api.devices import DeviceRoutes
from pabal.api.endpoints import Endpoint, json_response
from pabal.api.history import HistoryRoutes
from pabal.api.holds import HoldRoutes
from pabal.api.keys import KeyRoutes
from pabal.api.messages import MessageRoutes
from pabal.api.openapi import openapi
from pabal.api.problems import EXPECTED, explain
from pabal.api.services import Routes, Services
from pabal.api.templates import TemplateRoutes
from pabal.api.users import UserRoutes
from pabal.api.webhooks import Webhooks
from pabal.api.weights import WeightRoutes

# A user's id may hold slashes, so the devices' path must be tried before the user's.
_GROUPS: tuple[type[Routes], ...] = (
    MessageRoutes,
    HistoryRoutes,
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
    app.router.redirect_slashes = False
    return app


def api_routes(services: Services) -> list[Route]:
    groups = [group(services) for group in _GROUPS]
    endpoints = [endpoint for group in groups for endpoint in group.endpoints()]
    by_path: dict[str, dict[str, Endpoint]] = {}
    for endpoint in endpoints:
        by_path.setdefault(endpoint.path, {})[endpoint.method] = endpoint
    document = cache(lambda: openapi(endpoints))

    async def describe(_: Request) -> Response:
        return json_response(document())

    return [
        *(_route(path, by_method, services.keyring) for path, by_method in by_path.items()),
        *(route for group in groups for route in group.open_routes()),
        Route("/openapi.json", describe),
    ]


def _route(path: str, by_method: dict[str, Endpoint], keyring: Keyring) -> Route:
    async def respond(request: Request) -> Response:
        method = "GET" if request.method == "HEAD" else request.method
        return await by_method[method].respond(request, keyring)

    return Route(path, respond, methods=list(by_method))
