"""Limits on concurrent calls to a provider, and the opening of providers' adapters."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from pabal.delivery.routing.dead_token_guard import DeadTokenGuard
from pabal.delivery.routing.quota import Quota
from pabal.delivery.routing.refusal_watch import RefusalWatch
from pabal.delivery.routing.throttling import Throttling
from pabal.domain.messages import Message
from pabal.domain.tenants import tenant_of
from pabal.providers.vendor import BadCredentials, PushAdapter, Vendor
from pabal.settings import BadSettings, Settings

Adapter = TypeVar("Adapter", bound=Vendor[Any], covariant=True)


@dataclass(frozen=True, slots=True)
class ProviderLimits:
    """A provider's rate limit and recent answers, which all lanes of a process share."""

    quota: Quota | None
    throttling: Throttling = field(default_factory=Throttling)
    dead_token_guard: DeadTokenGuard = field(default_factory=DeadTokenGuard)
    refusals: RefusalWatch = field(default_factory=RefusalWatch)


class ProviderSlots(Generic[Adapter]):
    """One lane's adapter for one provider, with its own connections and concurrency limit."""

    __slots__ = ("adapter", "capacity", "gives_receipts", "in_flight", "limits", "name", "queued")

    def __init__(self, name: str, adapter: Adapter, limits: ProviderLimits, capacity: int) -> None:
        self.name = name
        self.adapter = adapter
        self.limits = limits
        self.capacity = capacity
        self.gives_receipts = isinstance(adapter, Vendor) and adapter.receipt_deadline is not None
        self.in_flight = 0
        self.queued = 0
        """Of those in flight, how many still wait for the rate to allow them."""

    def has_room(self) -> bool:
        quota = self.limits.quota
        return self.in_flight < self.capacity and (not quota or self.queued < quota.longest_queue)


class ProviderSlot:
    """The right to make one call to a provider. Use it in a `with` block, which releases it.

    `on_room` is called whenever the slot stops counting against one of the provider's limits.
    """

    __slots__ = ("_is_queued", "_on_room", "_provider_slots", "gives_receipts", "provider")

    def __init__(self, provider_slots: ProviderSlots[Any], on_room: Callable[[], None]) -> None:
        self.provider = provider_slots.name
        self.gives_receipts = provider_slots.gives_receipts
        self._provider_slots = provider_slots
        self._on_room = on_room
        self._is_queued = provider_slots.limits.quota is not None
        provider_slots.in_flight += 1
        provider_slots.queued += self._is_queued

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def adapter(self) -> Vendor[Any]:
        """The provider's current adapter, which a reload may replace while the slot waits."""
        adapter: Vendor[Any] = self._provider_slots.adapter
        return adapter

    @property
    def limits(self) -> ProviderLimits:
        return self._provider_slots.limits

    def take_rate_at_once(self, urgent: bool) -> bool:
        """Return whether the rate allows the call now. If so, `wait_for_rate` must be skipped."""
        quota = self._provider_slots.limits.quota
        if quota and quota.take_at_once(urgent):
            self._is_queued = False
            self._provider_slots.queued -= 1
        return not self._is_queued

    async def wait_for_rate(self, urgent: bool, message: Message) -> None:
        """Wait until the provider's rate allows the call. If cancelled, the slot is released."""
        if not (quota := self.limits.quota):
            return
        try:
            await quota.take(urgent, message.deadline, tenant_of(message))
        except asyncio.CancelledError:
            self.release()
            raise
        self._is_queued = False
        self._provider_slots.queued -= 1
        self._on_room()

    def release(self) -> None:
        """Give the slot back, once. Only for a slot that never enters a `with` block."""
        self._provider_slots.in_flight -= 1
        self._provider_slots.queued -= self._is_queued
        self._on_room()


@asynccontextmanager
async def open_push_providers(settings: Settings) -> AsyncIterator[dict[str, PushAdapter[Any]]]:
    async with AsyncExitStack() as stack:
        providers = {}
        for name, adapter, table in settings.push_providers:
            with _naming(name):
                providers[name] = adapter(name, table, None)
            stack.push_async_callback(_close, providers, name)
        yield providers


@asynccontextmanager
async def open_vendors(settings: Settings) -> AsyncIterator[dict[str, Vendor[Any]]]:
    async with AsyncExitStack() as stack:
        vendors = {}
        for name, adapter, table in settings.vendors:
            url = settings.public_url and f"{settings.public_url.rstrip('/')}/receipts/{name}"
            with _naming(name):
                vendors[name] = adapter(name, table, url)
            stack.push_async_callback(_close, vendors, name)
        yield vendors


async def _close(adapters: Mapping[str, Vendor[Any]], name: str) -> None:
    await adapters[name].close()  # Looked up now, since a reload may have replaced it.


@contextmanager
def _naming(provider: str) -> Iterator[None]:
    try:
        yield
    except BadCredentials as error:
        raise BadSettings(f"providers.{provider}: {error}") from None
