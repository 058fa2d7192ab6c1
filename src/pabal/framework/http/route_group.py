"""The base class of a feature's HTTP routes."""

from starlette.routing import Route

from pabal.audit.store import AuditStore
from pabal.channels.recipients import RecipientParser
from pabal.framework.http.endpoints import Endpoint
from pabal.framework.wiring import Wiring


class RouteGroup:
    """The base class of a feature's routes, with the settings and back ends that most need.

    `server.app` lists the groups, and passes each its other dependencies.
    """

    def __init__(self, wiring: Wiring) -> None:
        self.settings, self.topics = wiring.settings, wiring.topics
        self.log, self.database = wiring.backends.intake_log, wiring.backends.database
        self.audit = AuditStore(self.database)
        self.recipients = RecipientParser(self.settings)

    def endpoints(self) -> list[Endpoint]:
        """Return the routes under /v1, each of which needs an API key."""
        return []

    def open_routes(self) -> list[Route]:
        """Return the routes outside /v1, which need no API key and check callers themselves."""
        return []
