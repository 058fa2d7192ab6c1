"""The provider of test keys' messages. It calls nobody, and the address decides its answer."""

from pabal.domain.messages import Channel, Content, Delivery
from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.vendor import ProviderSettings, Vendor

_FAILURES = {
    "rejected": Verdict.PERMANENT,
    "dead": Verdict.DEAD,
    "opted-out": Verdict.OPT_OUT,
    "retry": Verdict.RETRY,
    "unavailable": Verdict.RETRY,
    "unanswered": Verdict.UNKNOWN,
    "account": Verdict.ACCOUNT,
}
_FAILURE_BY_ADDRESS = {
    address: name
    for number, name in enumerate(_FAILURES, start=1)
    for address in (
        f"+82105555000{number}",
        f"{name}@example.com",
        f"test-{name}",
        f"{number}" * 64,
    )
}


class SimulatedProvider(Vendor[ProviderSettings]):
    """Accepts every delivery, except to the addresses that the manual lists for each failure."""

    runs_inline = True

    def __init__(self, name: str) -> None:
        super().__init__(name, ProviderSettings(), None)

    def check(self, channel: Channel, address: str, content: Content) -> None:
        """Accept anything: intake has already checked the content against the real providers."""

    async def send(self, delivery: Delivery, time_limit: float) -> Outcome:
        failure = _FAILURE_BY_ADDRESS.get(delivery.address)
        if failure is None or (failure == "retry" and delivery.attempts):
            return Outcome(Verdict.SENT, vendor_id=f"test-{delivery.id:x}")
        return Outcome(_FAILURES[failure], f"test_{failure.replace('-', '_')}")

    async def close(self) -> None:
        """Do nothing, since this provider holds no connection."""
