"""What the simulated on-call services share: an accepted request opens or closes an alert."""

from abc import abstractmethod
from typing import Generic, TypeVar

from pabal.simulator.messages import HttpRequest
from pabal.simulator.record import Fate
from pabal.simulator.responder import PushResponder, ResponsePlan
from pabal.simulator.server import Simulator
from pabal.simulator.vendor import ConnectionState, PushVendorRules

AlertType = TypeVar("AlertType")


class AlertServiceRules(PushVendorRules, Generic[AlertType]):
    """Checks requests to an on-call service, and keeps the alerts that they create."""

    protocols = ("h2", "http/1.1")
    stream_limit = 100

    def __init__(self) -> None:
        super().__init__()
        self.alerts: list[AlertType] = []
        self.revoked = False

    @abstractmethod
    def process(self, request: HttpRequest, token: str | None, now: float) -> None:
        """Create or close an alert for an accepted request. Closing one twice does nothing."""

    def expire_credentials(self, now: float) -> None:
        self.revoked = True


class _Processing(PushResponder):
    vendor: AlertServiceRules[object]

    def plan(
        self, request: HttpRequest, session: ConnectionState, now: float, lost: Fate | None = None
    ) -> ResponsePlan:
        plan = super().plan(request, session, now, lost)
        [received] = plan.received
        received.headers["path"] = request.path
        # A fault may force a 202 on a request that was not read.
        is_valid = self.vendor.read(request, session, now).response.status == 202
        if (
            is_valid
            and lost is None
            and plan.connection_fault is None
            and plan.response.status == 202
        ):
            self.vendor.process(request, received.token, now)
        return plan


class AlertServiceSimulator(Simulator, Generic[AlertType]):
    def __init__(self, rules: AlertServiceRules[AlertType], seed: int, keep: int) -> None:
        self._rules = rules
        super().__init__(_Processing(rules, seed, keep))

    @property
    def alerts(self) -> list[AlertType]:
        """Return every alert, open or closed, oldest first."""
        return self._rules.alerts

    def heal(self) -> None:
        super().heal()
        self._rules.revoked = False
