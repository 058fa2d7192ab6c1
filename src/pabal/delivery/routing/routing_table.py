"""This process's copy of the weights and receipt breakers, kept through a database outage."""

import asyncio
import time
from collections.abc import Awaitable, Sequence

from pabal.channels.registry import CHANNELS
from pabal.delivery.routing.receipt_breaker import CarrierPath, ReceiptBreakerState
from pabal.delivery.routing.store import RoutingStore
from pabal.domain.messages import CARRIERS, Carrier, Channel
from pabal.domain.weights import Weights
from pabal.infra import metrics
from pabal.infra.batching import Batcher
from pabal.infra.sql.backend import StoreUnavailable
from pabal.infra.sql.database import Database
from pabal.settings import Settings
from pabal.users.store import UserStore

_LONGEST_LOOK_UP = 0.5
_SECONDS_WITHOUT_LOOK_UPS = 5.0


class RoutingTable:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.window = settings.receipts.window
        self._from_file = {name: Weights(weights) for name, weights in settings.channels.items()}
        self.weights = self._from_file
        self._trust: dict[CarrierPath, ReceiptBreakerState] = {}
        self._by_carrier: set[Channel] = set()
        self._routes = RoutingStore(database)
        self._users = UserStore(database)
        self._look_ups: Batcher[str, Carrier | None] = Batcher(self._look_up)
        self._look_up_after = 0.0

    async def refresh(self) -> None:
        weights, trust = await self._routes.read_current()
        now = time.time()
        self.weights = self._from_file | weights
        self._trust = {path: t for path, t in trust.items() if t.share(now, self.window) < 1}
        self._by_carrier = {path.channel for path in self._trust}
        self._by_carrier |= {channel for channel in weights if weights[channel].carriers}
        for channel, from_file in self._from_file.items():
            for provider in from_file.weights:
                weight = self.weights[channel].of(provider, None)
                metrics.WEIGHT.labels(channel, provider).set(weight)

    def trust(self, channel: Channel, provider: str, carrier: Carrier | None, now: float) -> float:
        """Return the share of its traffic, from 0 to 1, that the receipt breaker allows a provider.

        A number of unknown carrier may belong to any, so it gets the lowest share.
        """
        if not self._trust:
            return 1.0
        audiences = (carrier,) if carrier else (*CARRIERS, "unknown")
        found = (self._trust.get((channel, provider, audience)) for audience in audiences)  # type: ignore[call-overload]
        return min((trust.share(now, self.window) for trust in found if trust), default=1.0)

    def depends_on_carrier(self, channel: Channel) -> bool:
        return CHANNELS[channel].has_carriers and channel in self._by_carrier

    @property
    def cannot_look_up_carriers(self) -> bool:
        """Whether look-ups are suspended, because one has just failed or timed out."""
        return time.monotonic() < self._look_up_after

    def carrier_of(self, phone: str) -> Awaitable[Carrier | None]:
        """Return the carrier that a receipt last named, or None if unknown or slow to look up."""
        return self._look_ups.submit(phone)

    async def close(self) -> None:
        await self._look_ups.close()

    async def _look_up(self, phones: list[str]) -> Sequence[Carrier | None] | None:
        if self.cannot_look_up_carriers:
            return None
        try:
            known = await asyncio.wait_for(self._users.carriers(phones), _LONGEST_LOOK_UP)
        except (StoreUnavailable, TimeoutError):
            self._look_up_after = time.monotonic() + _SECONDS_WITHOUT_LOOK_UPS
            return None
        return [known.get(phone) for phone in phones]
