"""Assembles /console: the static pages, the session routes and part of the API."""

from collections.abc import Sequence

from starlette.responses import RedirectResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from pabal.alerts.api import AlertRoutes
from pabal.audit.api import AuditRoutes
from pabal.campaigns.api import CampaignRoutes
from pabal.console.auth import ConsoleAuth
from pabal.console.headers import with_security_headers
from pabal.dead_letters.api import DeadLetterRoutes
from pabal.delivery.intake.api import MessageRoutes
from pabal.delivery.routing.api import WeightRoutes
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.http.routing import application, guarded
from pabal.framework.wiring import Wiring
from pabal.history.api import MessageSearchRoutes
from pabal.history.stats_api import StatsRoutes
from pabal.holds.api import HoldRoutes
from pabal.keys.auth import Keyring

# Not `KeyRoutes`: a session must not create a key, which would outlive it.
_GROUPS = (
    AlertRoutes,
    AuditRoutes,
    CampaignRoutes,
    DeadLetterRoutes,
    StatsRoutes,
    HoldRoutes,
    MessageSearchRoutes,
    MessageRoutes,
    WeightRoutes,
)


def console_routes(
    wiring: Wiring, keyring: Keyring, groups: Sequence[RouteGroup]
) -> list[BaseRoute]:
    """Return the console's routes. The API groups that it uses are served again under /console."""
    auth = ConsoleAuth(wiring, keyring)
    endpoints = [e for group in groups if isinstance(group, _GROUPS) for e in group.endpoints()]
    console = application(
        [
            Route("/session", auth.describe, methods=["GET"]),
            Route("/session", auth.sign_in, methods=["POST"]),
            Route("/session", auth.sign_out, methods=["DELETE"]),
            *guarded(endpoints, auth.serve),
            Mount("/", StaticFiles(packages=[("pabal.console", "static")], html=True)),
        ]
    )
    to_console = RedirectResponse("console/")
    return [
        Route("/", to_console, methods=["GET"]),
        Route("/console", to_console, methods=["GET"]),
        Mount("/console", with_security_headers(console)),
    ]
