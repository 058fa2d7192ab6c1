"""/v1/carriers: how the latest texts divide among vendors and carriers."""

import time
from datetime import datetime

from msgspec import Struct

from pabal.delivery.receipts.traffic import CarrierVolume, ReceiptTraffic
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.times import utc_datetime

_RANGE = 900


class CarrierVolumes(Struct):
    since: datetime
    items: list[CarrierVolume]


class CarrierRoutes(RouteGroup):
    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._traffic = ReceiptTraffic(self.settings, self.database)

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint("GET", "/v1/carriers", self.list_volumes, "admin", 200, returns=CarrierVolumes)
        ]

    async def list_volumes(self, _: Call) -> CarrierVolumes:
        """Count the last 15 minutes' texts by vendor and carrier, for vendors with receipts."""
        since = int(time.time()) - _RANGE
        return CarrierVolumes(utc_datetime(since), await self._traffic.by_carrier(since))
