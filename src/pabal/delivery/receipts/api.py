"""/receipts/{provider}: the webhook for delivery receipts, authenticated by each adapter."""

import time
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pabal.delivery.records import RecordBuilder
from pabal.delivery.routing.adapter_reload import follow_credentials
from pabal.domain.receipts import ReceivedReceipt
from pabal.framework.http.bodies import read_body
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra import metrics
from pabal.providers.vendor import NotAuthentic, Unreadable, Vendor, Webhook


class Webhooks(RouteGroup):
    def __init__(self, wiring: Wiring, vendors: dict[str, Vendor[Any]]) -> None:
        super().__init__(wiring)
        self._vendors = vendors
        follow_credentials(wiring, vendors)
        self._records = RecordBuilder(self.topics)

    def open_routes(self) -> list[Route]:
        return [Route("/receipts/{provider}", self._receive, methods=["POST"])]

    async def _receive(self, request: Request) -> Response:
        vendor = self._vendors.get(request.path_params["provider"])
        if vendor is None:
            raise Problem(404, "not_found", "There is no such provider.")
        query = request.scope["query_string"].decode("latin-1")
        try:
            receipts = vendor.read_webhook(
                Webhook(query, request.headers, await read_body(request))
            )
        except NotAuthentic:
            metrics.WEBHOOKS_REFUSED.labels(vendor.name).inc()
            raise Problem(
                401, "unauthorized", "The vendor's signature is missing or wrong."
            ) from None
        except Unreadable:
            metrics.WEBHOOKS_REFUSED.labels(vendor.name).inc()
            raise Problem(400, "unreadable", "This is not one of the vendor's reports.") from None
        now = time.time()
        reports = [ReceivedReceipt(vendor.name, now, receipt) for receipt in receipts]
        if reports:
            await self.log.append(self._records.to_receipts(reports))
        return Response()
