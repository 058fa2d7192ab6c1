"""/v1/users/{user}/devices: where a user's pushes go."""

import time
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from pabal.channels.recipients import DeviceRequest
from pabal.domain.masking import masked
from pabal.domain.messages import DeviceKind
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.times import utc_datetime
from pabal.users.api import APP_QUERY, user_of
from pabal.users.lost_addresses import AddressesLost
from pabal.users.registry import DeviceRegistry


class DeviceView(Struct):
    kind: DeviceKind
    token: Annotated[str, Meta(description="Masked.")]
    registered_at: datetime
    suspended_for: Annotated[
        str | None, Meta(description="The project, or environment and bundle, that refused it.")
    ]
    provider: Annotated[str | None, Meta(description="The one it was registered for, if any.")]


class Devices(Struct):
    items: list[DeviceView]


class DeviceRoutes(RouteGroup):
    def __init__(self, wiring: Wiring, on_addresses_lost: AddressesLost) -> None:
        super().__init__(wiring)
        self._devices = DeviceRegistry(self.database, on_addresses_lost)

    def endpoints(self) -> list[Endpoint]:
        path = "/v1/users/{user:path}/devices"
        return [
            Endpoint("POST", path, self.register_device, "users", 204, DeviceRequest),
            Endpoint("DELETE", path, self.remove_device, "users", 204, DeviceRequest),
            Endpoint(
                "GET", path, self.list_devices, "users", 200, returns=Devices, query=APP_QUERY
            ),
        ]

    async def register_device(self, call: Call) -> None:
        """Give a token to this user, taking it from any other. Call it at every app launch.

        A user keeps their 100 most recently registered devices.
        """
        app = self.app_of(call, call.body.app)
        kind, token, provider = self.recipients.device(app, call.body)
        await self._devices.register(app, user_of(call), kind, token, time.time(), provider)

    async def remove_device(self, call: Call) -> None:
        """Stop sending to a token, as at sign-out. Harmless if the user does not have it."""
        app = self.app_of(call, call.body.app)
        kind, token = self.recipients.device_token(app, call.body)
        await self._devices.remove(app, user_of(call), kind, token)

    async def list_devices(self, call: Call) -> Devices:
        """The user's devices, less those that a vendor has found dead."""
        user = self.app_of(call), user_of(call)
        devices = await self._devices.of_users([user])
        return Devices(
            [
                DeviceView(
                    device.kind,
                    masked(device.token),
                    utc_datetime(device.registered_at),
                    device.retired_scope,
                    device.provider,
                )
                for device in devices.get(user, [])
            ]
        )
