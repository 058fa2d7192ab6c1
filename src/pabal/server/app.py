"""Assembles the HTTP API from every feature's routes."""

from collections.abc import Awaitable, Sequence
from functools import cache, partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from pabal.alerts.api import AlertRoutes
from pabal.attachments.api import AttachmentRoutes
from pabal.audit.api import AuditRoutes
from pabal.bulk_users.api import BulkUserRoutes
from pabal.callbacks.api import CallbackRoutes
from pabal.callers.api import CallerRoutes
from pabal.campaigns.api import CampaignRoutes
from pabal.campaigns.forecast import Forecaster
from pabal.campaigns.store import CampaignStore
from pabal.campaigns.unsent import find_unsent_campaigns
from pabal.categories.api import CategoryRoutes
from pabal.categories.preference_api import PreferenceRoutes
from pabal.consent.api import ConsentRoutes
from pabal.consent.inherited_refusals import keep_refusals
from pabal.dead_letters.api import DeadLetterRoutes
from pabal.delivery.intake.accepting import Intake
from pabal.delivery.intake.admission import Admission
from pabal.delivery.intake.api import MessageRoutes
from pabal.delivery.intake.validation import Validator
from pabal.delivery.receipts.api import Webhooks
from pabal.delivery.receipts.carriers_api import CarrierRoutes
from pabal.delivery.receipts.traffic import ReceiptTraffic
from pabal.delivery.routing.api import WeightRoutes
from pabal.delivery.routing.slots import open_vendors
from pabal.delivery.schedule.store import ScheduleStore
from pabal.digests.store import DigestStore
from pabal.erasure.api import ErasureRoutes
from pabal.erasure.messages import MessageEraser
from pabal.framework.http.endpoints import Endpoint, json_response
from pabal.framework.http.openapi import openapi
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.http.routing import guarded
from pabal.framework.wiring import Wiring
from pabal.history.api import MessageSearchRoutes
from pabal.history.opens_api import OpenRoutes
from pabal.history.stats_api import StatsRoutes
from pabal.history.store import HistoryStore
from pabal.history.unsent import find_unsent
from pabal.holds.api import HoldRoutes
from pabal.inbox.api import InboxRoutes
from pabal.keys.api import KeyRoutes
from pabal.keys.auth import Keyring
from pabal.suppressions.api import SuppressionRoutes
from pabal.suppressions.bounce_api import BounceRoutes
from pabal.templates.api import TemplateRoutes
from pabal.templates.cache import TemplateCache
from pabal.usage.api import UsageRoutes
from pabal.user_tokens.api import UserTokenRoutes
from pabal.users.api import UserRoutes
from pabal.users.device_api import DeviceRoutes


async def open_route_groups(wiring: Wiring, keyring: Keyring) -> list[RouteGroup]:
    """Return every feature's routes, in the order in which their paths must be tried."""
    settings, backends = wiring.settings, wiring.backends
    vendors = await wiring.stack.enter_async_context(open_vendors(settings))
    validator, templates = Validator(settings, vendors), TemplateCache(backends.database)
    intake = Intake(settings, backends)
    admission = Admission(wiring, keyring, intake)
    erase_content = MessageEraser(backends.database).erase_cancelled
    forecaster = await Forecaster.open(wiring)
    withdraw = DigestStore(wiring.backends.database).withdraw
    open_to_users = [PreferenceRoutes(wiring), InboxRoutes(wiring), OpenRoutes(wiring)]
    return [
        MessageSearchRoutes(wiring),  # Before the path with an id, which matches `export` too.
        MessageRoutes(wiring, admission, validator, templates, intake, erase_content, withdraw),
        StatsRoutes(wiring, ReceiptTraffic(wiring.settings, wiring.backends.database).overdue),
        CarrierRoutes(wiring),
        DeviceRoutes(wiring, keep_refusals),  # Before the users, whose ids may hold slashes.
        *open_to_users,  # Likewise.
        UserTokenRoutes(wiring, keyring, open_to_users),  # Likewise.
        BulkUserRoutes(wiring),
        UserRoutes(wiring, keep_refusals),
        ErasureRoutes(wiring),
        ConsentRoutes(wiring),
        CategoryRoutes(wiring),
        TemplateRoutes(wiring, templates),
        CampaignRoutes(wiring, keyring, validator, templates, admission, intake, forecaster),
        AttachmentRoutes(wiring, keyring),
        BounceRoutes(wiring),
        SuppressionRoutes(wiring),
        WeightRoutes(wiring),
        HoldRoutes(
            wiring,
            count_sent=HistoryStore(wiring.backends.database).count_sent,
            count_held=ScheduleStore(wiring.backends.database).held_by,
            find_campaign=CampaignStore(wiring.backends.database).get,
            find_unsent=partial(find_unsent, HistoryStore(backends.database)),
            find_unsent_campaigns=partial(find_unsent_campaigns, CampaignStore(backends.database)),
        ),
        DeadLetterRoutes(wiring),
        KeyRoutes(wiring),
        UsageRoutes(wiring),
        AuditRoutes(wiring),
        CallbackRoutes(wiring),
        AlertRoutes(wiring),
        CallerRoutes(wiring),
        Webhooks(wiring, vendors),
    ]


_BUSIEST_PATHS = ("/v1/messages", "/receipts/{provider}")


def api_routes(keyring: Keyring, groups: Sequence[RouteGroup]) -> list[Route]:
    """Return the groups' routes, with API key authentication under /v1, and /openapi.json."""
    endpoints = [endpoint for group in groups for endpoint in group.endpoints()]
    document = cache(lambda: openapi(endpoints))

    async def describe(_: Request) -> Response:
        return json_response(document())

    def by_key(endpoint: Endpoint, request: Request) -> Awaitable[Response]:
        return endpoint.respond(request, keyring)

    routes = [
        *guarded(endpoints, by_key),
        *(route for group in groups for route in group.open_routes()),
        Route("/openapi.json", describe),
    ]
    # Routes are tried in turn, so those that are called for every message come first.
    return sorted(routes, key=lambda route: route.path not in _BUSIEST_PATHS)
