"""Chooses the provider for each of a user's devices. No I/O."""

from collections.abc import Iterable, Mapping
from typing import Any

from pabal.providers.vendor import PushAdapter
from pabal.settings import Settings
from pabal.users.device_store import RegisteredDevice


class DeviceRouter:
    def __init__(self, settings: Settings, providers: Mapping[str, PushAdapter[Any]]) -> None:
        self._routes = settings.push_routes
        self._scopes = {name: provider.scope for name, provider in providers.items()}

    def reachable(self, app: str, devices: Iterable[RegisteredDevice]) -> list[tuple[str, str]]:
        """Return the route and token of each device whose provider has not retired it."""
        return [
            (route, device.token)
            for device in devices
            if (route := self._routes.choose(app, device.kind, device.provider))
            and device.retired_scope != self._scopes[route]
        ]
