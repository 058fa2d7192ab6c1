"""A JSON API over plain HTTP on loopback, to read the simulators' records and inject faults."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Annotated, cast
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Struct, json

from pabal.simulator.alert_service import AlertServiceSimulator
from pabal.simulator.credentials import HOST
from pabal.simulator.faults import Fault
from pabal.simulator.http1 import Http1
from pabal.simulator.messages import JSON_TYPE, HttpRequest, HttpResponse
from pabal.simulator.server import Simulator
from pabal.simulator.webpush import SimulatedBrowser, WebPushRules

_ROUTES = (
    "GET /VENDOR, GET /VENDOR/received, POST /VENDOR/faults, DELETE /VENDOR/faults,"
    " GET /opsgenie/alerts, GET /pagerduty/alerts and GET /webpush/subscription"
)


class _RecordQuery(Struct, forbid_unknown_fields=True):
    last: Annotated[int, Meta(ge=1)] | None = None


@asynccontextmanager
async def control_api(vendors: Mapping[str, Simulator], port: int) -> AsyncIterator[str]:
    """Serve the control API for the length of an `async with` block, and yield its URL."""
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _ControlConnection(vendors), HOST, port)
    try:
        yield f"http://{HOST}:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()


class _ControlConnection(asyncio.Protocol):
    def __init__(self, vendors: Mapping[str, Simulator]) -> None:
        self._vendors = vendors
        self._http = Http1()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        for request in self._http.receive(data):
            self._http.go_away(request.stream)
            self._http.respond(request.stream, _answer(self._vendors, request))
        self._transport.write(self._http.data_to_send())
        if self._http.finished:
            self._transport.close()


def _answer(vendors: Mapping[str, Simulator], request: HttpRequest) -> HttpResponse:
    host = request.headers.get("host", "").partition(":")[0]
    # A web page in the user's browser can reach loopback too.
    if "origin" in request.headers or host not in (HOST, "localhost"):
        return _json(403, {"error": "The control API does not serve web pages or other hosts"})
    path, _, query = request.path.partition("?")
    name, _, resource = path.strip("/").partition("/")
    if name not in vendors:
        return _json(404, {"error": f"The vendors are {', '.join(vendors)}. Routes: {_ROUTES}"})
    try:
        return _route(vendors[name], request, resource, query)
    except (ValueError, RecursionError) as error:
        return _json(400, {"error": str(error)})


def _route(simulator: Simulator, request: HttpRequest, resource: str, query: str) -> HttpResponse:
    match request.method, resource:
        case "GET", "":
            return _json(200, simulator.counts)
        case "GET", "received":
            last = msgspec.convert(dict(parse_qsl(query)), _RecordQuery, strict=False).last
            pushes = simulator.received[-last:] if last else simulator.received
            return _json(
                200, [msgspec.structs.asdict(push) | {"payload": push.payload} for push in pushes]
            )
        case "GET", "alerts" if isinstance(simulator, AlertServiceSimulator):
            return _json(200, simulator.alerts)
        case "GET", "subscription" if simulator.name == WebPushRules.name:
            return _json(200, SimulatedBrowser().subscription(simulator.url))
        case "POST", "faults":
            simulator.inject(json.decode(request.body, type=Fault))
        case "DELETE", "faults":
            simulator.heal()
        case _:
            return _json(404, {"error": f"The routes are {_ROUTES}"})
    return _json(200, {})


def _json(status: int, content: object) -> HttpResponse:
    return HttpResponse(status, (JSON_TYPE,), json.encode(content) + b"\n")
