"""/v1/users/{user}/devices: where a user's pushes go."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from pabal.api.endpoints import Call, Endpoint
from pabal.api.schemas import DeviceRequest, Devices, DeviceView, label
from pabal.api.validation import Validator
from pabal.domain.masking import masked
from pabal.domain.messages import DEFAULT_APP
from pabal.store import Store


@dataclass(frozen=True)
class DeviceRoutes:
    validator: Validator
    store: Store

    def endpoints(self) -> list[Endpoint]:
        path = "/v1/users/{user:path}/devices"
        app = {"app": "The app; `default` if left out."}
        return [
            Endpoint("POST", path, self.register_device, "users", 204, DeviceRequest),
            Endpoint("DELETE", path, self.remove_device, "users", 204, DeviceRequest),
            Endpoint("GET", path, self.list_devices, "users", 200, returns=Devices, query=app),
        ]

    async def register_device(self, call: Call) -> None:
        """Give a token to this user, taking it from any other. Call it at every app launch."""
        kind, token = self.validator.device(call.body)
        await self.store.devices.register(call.body.app, _user(call), kind, token, time.time())

    async def remove_device(self, call: Call) -> None:
        """Stop sending to a token, as at sign-out. Harmless if the user does not have it."""
        kind, token = self.validator.device(call.body)
        await self.store.devices.remove(call.body.app, _user(call), kind, token)

    async def list_devices(self, call: Call) -> Devices:
        """The user's devices, less those that a vendor has found dead."""
        app = call.request.query_params.get("app", DEFAULT_APP)
        self.validator.routes(app)
        user = app, _user(call)
        devices = await self.store.devices.of_users([user])
        return Devices(
            [
                DeviceView(
                    device.kind,
                    masked(device.token),
                    datetime.fromtimestamp(device.registered_at, UTC),
                    device.retired_scope,
                )
                for device in devices.get(user, [])
            ]
        )


def _user(call: Call) -> str:
    return label(call.request.path_params["user"], "user")
