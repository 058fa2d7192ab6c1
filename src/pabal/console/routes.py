"""Everything under /console."""

from collections.abc import Sequence

from starlette.responses import RedirectResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from pabal.api.alerts import AlertRoutes
from pabal.api.app import application, guarded
from pabal.api.campaigns import CampaignRoutes
from pabal.api.dead_letters import DeadLetterRoutes
from pabal.api.holds import HoldRoutes
from pabal.api.keys import KeyRoutes
from pabal.api.messages import MessageRoutes
from pabal.api.services import Routes, Services
from pabal.api.stats import StatsRoutes
from pabal.api.weights import WeightRoutes
from pabal.console.gate import Gate
from pabal.console.headers import with_headers

_GROUPS = (
    AlertRoutes,
    CampaignRoutes,
    DeadLetterRoutes,
    StatsRoutes,
    HoldRoutes,
    KeyRoutes,
    MessageRoutes,
    WeightRoutes,
)


def console_routes(services: Services, groups: Sequence[Routes]) -> list[BaseRoute]:
    gate = Gate(services)
    # A session must not make a key, which would outlive it.
    offered = [e for group in groups if isinstance(group, _GROUPS) for e in group.endpoints()]
    endpoints = [endpoint for endpoint in offered if not endpoint.path.startswith("/v1/keys")]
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
