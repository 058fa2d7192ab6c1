"""Builds a Starlette application from declared endpoints."""

from collections.abc import Awaitable, Callable, Sequence

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Match, Route
from starlette.types import Scope

from pabal.framework.http.endpoints import Endpoint
from pabal.framework.http.memory_budget import ReserveMemory
from pabal.framework.http.problems import EXPECTED_ERRORS, error_response
from pabal.framework.http.response_counter import CountResponses

Guard = Callable[[Endpoint, Request], Awaitable[Response]]
"""A function that authenticates a request, and then serves the endpoint."""


def application(routes: Sequence[BaseRoute]) -> Starlette:
    """Return an application with Pabal's error responses, memory budgets and response metrics."""
    app = Starlette(
        routes=routes, exception_handlers=dict.fromkeys((*EXPECTED_ERRORS, 500), error_response)
    )
    app.add_middleware(ReserveMemory)
    app.add_middleware(CountResponses)
    app.router.redirect_slashes = False
    return app


def guarded(endpoints: Sequence[Endpoint], guard: Guard) -> list[Route]:
    """Return one route for each path of the endpoints, with every request going through `guard`."""
    by_path: dict[str, dict[str, Endpoint]] = {}
    for endpoint in endpoints:
        by_path.setdefault(endpoint.path, {})[endpoint.method] = endpoint
    return [_route(path, by_method, guard) for path, by_method in by_path.items()]


def _route(path: str, by_method: dict[str, Endpoint], guard: Guard) -> Route:
    async def respond(request: Request) -> Response:
        method = "GET" if request.method == "HEAD" else request.method
        return await guard(by_method[method], request)

    kind = _SubresourceRoute if ":path}/" in path else Route
    return kind(path, respond, methods=list(by_method))


class _SubresourceRoute(Route):
    """A route such as `/users/{user}/devices`, in which the id may contain slashes.

    A slash written as %2F belongs to the id, so that a user named `a/devices` can be addressed.
    """

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        last_part = self.path.rpartition("/")[2]
        if scope["raw_path"].lower().endswith(f"%2f{last_part}".encode()):
            return Match.NONE, {}
        return super().matches(scope)
