"""Puts the routes together."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pabal.api.auth import Keyring
from pabal.api.devices import DeviceRoutes
from pabal.api.endpoints import Endpoint, json_response
from pabal.api.intake import Intake
from pabal.api.messages import MessageRoutes
from pabal.api.openapi import openapi
from pabal.api.probes import Probes
from pabal.api.problems import EXPECTED, explain
from pabal.api.template_cache import TemplateCache
from pabal.api.templates import TemplateRoutes
from pabal.api.users import UserRoutes
from pabal.api.validation import Validator
from pabal.api.webhooks import Webhooks
from pabal.api.weights import WeightRoutes
from pabal.backends import Backends
from pabal.consumer import ParallelConsumer
from pabal.pipeline.outlets import open_vendors
from pabal.pipeline.topics import Topics
from pabal.settings import Settings


@asynccontextmanager
async def open_app(
    settings: Settings, backends: Backends, consumers: Sequence[ParallelConsumer], *, api: bool
) -> AsyncIterator[Starlette]:
    """The probes and metrics, and with `api` everything else."""
    async with AsyncExitStack() as stack:
        routes = Probes(backends, consumers).routes()
        if api:
            keyring = Keyring(backends.store)
            stack.push_async_callback(keyring.close)
            await keyring.load()
            vendors = await stack.enter_async_context(open_vendors(settings))
            endpoints = _endpoints(settings, backends, Validator(settings, vendors))
            webhooks = Webhooks(vendors, Topics(settings.topics.prefix), backends.intake_log)
            routes = [*_api_routes(endpoints, keyring), webhooks.route(), *routes]
        app = Starlette(routes=routes, exception_handlers=dict.fromkeys((*EXPECTED, 500), explain))
        app.router.redirect_slashes = False
        yield app


def _endpoints(settings: Settings, backends: Backends, validator: Validator) -> list[Endpoint]:
    store, retention = backends.store, settings.topics.retention
    intake = Intake(settings, backends.intake_log, backends.state)
    templates = TemplateCache(store)
    return [
        *MessageRoutes(validator, templates, intake, store, retention).endpoints(),
        *DeviceRoutes(validator, store).endpoints(),
        *UserRoutes(validator, store).endpoints(),
        *TemplateRoutes(settings, templates, store).endpoints(),
        *WeightRoutes(settings, store).endpoints(),
    ]


def _api_routes(endpoints: Sequence[Endpoint], keyring: Keyring) -> list[Route]:
    by_path: dict[str, dict[str, Endpoint]] = {}
    for endpoint in endpoints:
        by_path.setdefault(endpoint.path, {})[endpoint.method] = endpoint
    document = openapi(endpoints)

    async def describe(_: Request) -> Response:
        return json_response(document)

    routes = [_route(path, by_method, keyring) for path, by_method in by_path.items()]
    return [*routes, Route("/openapi.json", describe)]


def _route(path: str, by_method: dict[str, Endpoint], keyring: Keyring) -> Route:
    async def respond(request: Request) -> Response:
        method = "GET" if request.method == "HEAD" else request.method
        return await by_method[method].respond(request, keyring)

    return Route(path, respond, methods=list(by_method))
