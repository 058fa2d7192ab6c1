"""Puts the routes together."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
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
from pabal.api.problems import Problem
from pabal.api.validation import Validator
from pabal.backends import Backends
from pabal.settings import Settings


@asynccontextmanager
async def open_app(
    settings: Settings, backends: Backends, *, api: bool
) -> AsyncIterator[Starlette]:
    """The probes and metrics, and with `api` everything else."""
    routes = Probes(backends).routes()
    keyring = Keyring(backends.store)
    if api:
        await keyring.load()
        routes = _api_routes(_endpoints(settings, backends), keyring) + routes
    app = Starlette(routes=routes, exception_handlers={HTTPException: _unrouted, 500: _crashed})
    app.router.redirect_slashes = False
    try:
        yield app
    finally:
        await keyring.close()


def _endpoints(settings: Settings, backends: Backends) -> list[Endpoint]:
    validator = Validator(settings)
    intake = Intake(settings, backends.intake_log, backends.state)
    return [
        *MessageRoutes(validator, intake, backends.store, settings.topics.retention).endpoints(),
        *DeviceRoutes(validator, backends.store).endpoints(),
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


async def _unrouted(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    status = HTTPStatus(error.status_code)
    return Problem(status, status.name.lower(), status.description, None, error.headers).response()


async def _crashed(_: Request, __: Exception) -> Response:
    return Problem(500, "internal_error", "The server's log has the cause.").response()
