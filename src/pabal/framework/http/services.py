"""What every group of routes has at hand."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from starlette.routing import Route

from pabal.delivery.intake.accepting import Intake
from pabal.delivery.intake.validation import Validator
from pabal.delivery.routing.slots import open_vendors
from pabal.framework.http.endpoints import Endpoint
from pabal.framework.wiring import Wiring
from pabal.keys.auth import Keyring
from pabal.providers.vendor import Vendor
from pabal.templates.cache import TemplateCache


@dataclass(frozen=True)
class Services:
    wiring: Wiring
    keyring: Keyring
    vendors: Mapping[str, Vendor[Any]]
    validator: Validator
    templates: TemplateCache
    intake: Intake


async def open_services(wiring: Wiring) -> Services:
    settings, backends = wiring.settings, wiring.backends
    keyring = Keyring(backends.store, backends.state)
    wiring.stack.push_async_callback(keyring.close)
    await keyring.load()
    vendors = await wiring.stack.enter_async_context(open_vendors(settings))
    intake = Intake(settings, backends)
    validator, templates = Validator(settings, vendors), TemplateCache(backends.store)
    return Services(wiring, keyring, vendors, validator, templates, intake)


class RouteGroup:
    """A group of routes."""

    def __init__(self, services: Services) -> None:
        self.wiring = wiring = services.wiring
        self.settings, self.topics = wiring.settings, wiring.topics
        self.log, self.store = wiring.backends.intake_log, wiring.backends.store
        self.keyring, self.vendors = services.keyring, services.vendors
        self.validator, self.templates = services.validator, services.templates
        self.intake = services.intake

    def endpoints(self) -> list[Endpoint]:
        """Under /v1, each behind a key."""
        return []

    def open_routes(self) -> list[Route]:
        """Outside /v1, for callers that prove themselves in some other way."""
        return []
