"""The base class of a feature's HTTP routes."""

from starlette.routing import Route

from pabal.audit.store import AuditStore
from pabal.channels.recipients import RecipientParser
from pabal.domain.messages import DEFAULT_APP
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.wiring import Wiring
from pabal.keys.auth import require_app


class RouteGroup:
    """The base class of a feature's routes, with the settings and back ends that most need.

    `server.app` lists the groups, and passes each its other dependencies.
    """

    def __init__(self, wiring: Wiring) -> None:
        self.settings, self.topics = wiring.settings, wiring.topics
        self.log, self.database = wiring.backends.intake_log, wiring.backends.database
        self.audit = AuditStore(self.database)
        self.recipients = RecipientParser(self.settings)

    def app_of(self, call: Call, named: str | None = None) -> str:
        """Return the app that a call is about, having checked that its key may use it.

        That is `named` if the body names one, or else the query's `app`, or else `default`. Every
        route that touches an app's data calls this first. An unknown app is a 422, and an app
        that the key may not use a 403.
        """
        app = call.request.query_params.get("app", DEFAULT_APP) if named is None else named
        self.recipients.check_app(app)
        require_app(call.key, app)
        return app

    def endpoints(self) -> list[Endpoint]:
        """Return the routes under /v1, each of which needs an API key."""
        return []

    def open_routes(self) -> list[Route]:
        """Return the routes outside /v1, which need no API key and check callers themselves."""
        return []
