"""One lane's own connection to each push provider."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from pabal.domain.messages import DeviceKind
from pabal.domain.sending import Blame
from pabal.providers.interface import BadCredentials, Provider
from pabal.providers.registry import PROVIDER_TYPES
from pabal.settings import BadSettings, Settings


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    app: str
    kind: DeviceKind
    provider: Provider
    blame: Blame = field(default_factory=Blame)


@asynccontextmanager
async def open_routes(settings: Settings) -> AsyncIterator[list[Route]]:
    async with AsyncExitStack() as stack:
        routes = []
        for name, kind, provider_settings in settings.providers.values():
            try:
                provider = PROVIDER_TYPES[kind].adapter(provider_settings)
            except BadCredentials as error:
                raise BadSettings(f"providers.{name}: {error}") from None
            stack.push_async_callback(provider.close)
            routes.append(Route(name, provider_settings.app, kind, provider))
        yield routes
