"""Assembles /console: the static pages, the sign-in routes and the API."""

from collections.abc import Sequence

from starlette.responses import RedirectResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from pabal.console.auth import ConsoleAuth
from pabal.console.headers import with_security_headers
from pabal.console.mail_preview import mail_preview
from pabal.console.people import People
from pabal.console.sessions import REFRESH_INTERVAL, Sessions
from pabal.console.store import SessionStore
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.http.routing import application, guarded
from pabal.framework.reloading import Reloader
from pabal.framework.wiring import Wiring
from pabal.keys.auth import Keyring
from pabal.providers.credentials import check_ca_file
from pabal.settings.console import CALLBACK_PATH, OidcSettings


def console_routes(
    wiring: Wiring, keyring: Keyring, groups: Sequence[RouteGroup]
) -> list[BaseRoute]:
    """Return the console's routes. The API is served again under /console, as `access` allows."""
    settings, backends = wiring.settings, wiring.backends
    people = People(settings.console.oidc) if settings.console.oidc else None
    sessions = Sessions(keyring, SessionStore(backends.database), backends.state, people)
    wiring.repeat("sessions", REFRESH_INTERVAL, sessions.refresh)
    wiring.repeat("sign-outs", REFRESH_INTERVAL, sessions.retry_sign_outs)
    endpoints = [endpoint for group in groups for endpoint in group.endpoints()]
    auth = ConsoleAuth(settings, keyring, sessions, endpoints)
    console = application(
        [
            Route("/session", auth.describe, methods=["GET"]),
            Route("/session", auth.sign_in, methods=["POST"]),
            Route("/session", auth.sign_out, methods=["DELETE"]),
            Route("/sign-in-options", auth.describe_options, methods=["GET"]),
            Route("/mail-preview", mail_preview, methods=["GET"]),
            *_oidc_routes(wiring, people, sessions),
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


def _oidc_routes(wiring: Wiring, people: People | None, sessions: Sessions) -> list[Route]:
    settings = wiring.settings
    if not (settings.console.oidc and people):
        return []
    from pabal.console.oidc import OidcSignIn  # Authlib is slow to import.

    sign_in = OidcSignIn(settings.console.oidc, settings.public_url, people, sessions)

    def use(oidc: OidcSettings) -> None:
        check_ca_file(oidc.ca_file)
        sign_in.use(oidc)
        people.use(oidc)

    wiring.shared(Reloader).on_change("console.oidc", use)
    return [
        Route("/oidc-sign-in", sign_in.start, methods=["GET"]),
        Route(CALLBACK_PATH, sign_in.finish, methods=["GET"]),
    ]
