"""Everything under /console."""

from starlette.responses import RedirectResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from pabal.api.alerts import AlertRoutes
from pabal.api.app import application, endpoints_of, guarded
from pabal.api.campaigns import CampaignRoutes
from pabal.api.dead_letters import DeadLetterRoutes
from pabal.api.history import HistoryRoutes
from pabal.api.holds import HoldRoutes
from pabal.api.keys import KeyRoutes
from pabal.api.messages import MessageRoutes
from pabal.api.services import Services
from pabal.api.weights import WeightRoutes
from pabal.console.gate import Gate
from pabal.console.headers import with_headers

_GROUPS = (
    AlertRoutes,
    CampaignRoutes,
    DeadLetterRoutes,
    HistoryRoutes,
    HoldRoutes,
    KeyRoutes,
    MessageRoutes,
    WeightRoutes,
)


def console_routes(services: Services) -> list[BaseRoute]:
    gate = Gate(services)
    # A session must not make a key, which would outlive it.
    endpoints = [e for e in endpoints_of(services, _GROUPS) if not e.path.startswith("/v1/keys")]
    console = application(
        [
            Route("/session", gate.describe, methods=["GET"]),
            Route("/session", gate.sign_in, methods=["POST"]),
            Route("/session", gate.sign_out, methods=["DELETE"]),
            *guarded(endpoints, gate.serve),
            Mount("/", StaticFiles(packages=[("pabal.console", "static")], html=True)),
        ]
    )
    to_console = RedirectResponse("console/")
    return [
        Route("/", to_console, methods=["GET"]),
        Route("/console", to_console, methods=["GET"]),
        Mount("/console", with_headers(console)),
    ]
