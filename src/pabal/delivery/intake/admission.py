"""Applies an API key's limits to valid requests, whether they came over HTTP or from a topic."""

from collections.abc import Sequence

from pabal.delivery.intake.key_limits import check_reach
from pabal.delivery.intake.validation import ValidRequest
from pabal.framework.wiring import Wiring
from pabal.keys.auth import Keyring, require_traffic
from pabal.keys.store import ApiKey


class Admission:
    """The one place where a key's limits meet its requests. Every new limit belongs in `check`."""

    def __init__(self, wiring: Wiring, keyring: Keyring) -> None:
        self._keyring = keyring

    async def check(self, key: ApiKey, requests: Sequence[ValidRequest]) -> Sequence[ValidRequest]:
        """Return the requests as they are to be enqueued, or raise `Problem` or `InvalidField`.

        It applies every limit but the rate, and uses nothing up, so it may be called again.
        """
        check_reach(key, requests)
        for valid in requests:
            for channel in (valid.request.channel, *valid.request.fallback):
                require_traffic(key, channel, valid.lane)
        return requests

    async def charge(self, key: ApiKey, requests: Sequence[ValidRequest]) -> None:
        """Charge the messages to the caller's rate, or raise `RateLimited`."""
        await self._keyring.charge(key, sum(len(valid.targets) for valid in requests))
