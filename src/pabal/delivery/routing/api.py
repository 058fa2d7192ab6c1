"""/v1/routes: how each channel's traffic is shared among its vendors."""

import time
from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct

from pabal.channels.registry import CHANNELS
from pabal.delivery.routing.receipt_breaker import Audience
from pabal.delivery.routing.store import RouteChange, RoutingStore
from pabal.domain.messages import Carrier, Channel, InvalidField
from pabal.domain.weights import Weight, Weights
from pabal.framework.http.endpoints import Call, Endpoint, query_of
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.infra.request_fields import Parameter, RequestBody, typed_as

_CHANGES_SHOWN = 20
_VERSION_HELP = "The route's `version` as you read it. If it has changed since, the answer is 409."
_Version = Annotated[int, Meta(ge=0, lt=2**31, description=_VERSION_HELP)]


class _ResetQuery(Struct, frozen=True):
    version: _Version | None = None


class WeightsRequest(RequestBody, frozen=True):
    """New weights for a channel's providers, overall and for each carrier.

    A provider that is left out gets no traffic. A zero in `weights` holds for every carrier.
    """

    weights: dict[str, Weight]
    carriers: dict[Carrier, dict[str, Weight]] = {}
    version: _Version | None = None


class Avoided(Struct):
    """A provider that gets only probes for a carrier, after failed, refused or missing receipts."""

    provider: str
    carrier: Audience
    since: datetime


class RouteView(Struct):
    channel: Channel
    weights: dict[str, int]
    carriers: dict[Carrier, dict[str, int]]
    avoided: list[Avoided]
    changes: Annotated[list[RouteChange], Meta(description="The latest, newest first.")]
    version: Annotated[int, Meta(description="It changes whenever the weights are set or reset.")]
    default_weights: Annotated[dict[str, int], Meta(description="Those of the settings file.")]


class RouteViews(Struct):
    items: list[RouteView]


class WeightRoutes(RouteGroup):
    def __init__(self, wiring: Wiring) -> None:
        super().__init__(wiring)
        self._routes = RoutingStore(self.database)

    def endpoints(self) -> list[Endpoint]:
        path, named = "/v1/routes/{channel}", {"channel": Parameter(Channel, "")}
        return [
            Endpoint("GET", "/v1/routes", self.list_routes, "admin", 200, returns=RouteViews),
            Endpoint("GET", path, self.get_route, "admin", 200, returns=RouteView, in_path=named),
            Endpoint(
                "PUT", path, self.put_route, "admin", 200, WeightsRequest, RouteView, in_path=named
            ),
            Endpoint(
                "DELETE",
                path,
                self.reset_route,
                "admin",
                200,
                returns=RouteView,
                query=typed_as(_ResetQuery, {"version": _VERSION_HELP}),
                in_path=named,
            ),
        ]

    async def list_routes(self, _: Call) -> RouteViews:
        """List the channels that have a choice of vendors, with their weights."""
        return RouteViews([await self._view(channel) for channel in self.settings.channels])

    async def get_route(self, call: Call) -> RouteView:
        """Get a channel's weights, the providers avoided for bad receipts, and who changed what."""
        return await self._view(self._channel(call))

    async def put_route(self, call: Call) -> RouteView:
        """Replace a channel's weights. Every process follows within two seconds."""
        channel, given = self._channel(call), call.body
        if given.carriers and not CHANNELS[channel].has_carriers:
            raise InvalidField("carriers", "only sms goes through a carrier")
        tables = {f"carriers.{carrier}": table for carrier, table in given.carriers.items()}
        for field, table in {"weights": given.weights, **tables}.items():
            for provider in table.keys() - self.settings.channels[channel].keys():
                raise InvalidField(f"{field}.{provider}", f"does not send {channel}", "no_provider")
        weights = Weights(given.weights, given.carriers)
        for carrier, provider in weights.stranded():
            raise InvalidField(
                f"carriers.{carrier}.{provider}",
                f"{carrier} numbers would never be sent, since {provider} has an overall weight"
                f" of 0. Give {provider} a weight above 0, or give {carrier} to another provider",
            )
        return await self._set(call, weights, given.version)

    async def reset_route(self, call: Call) -> RouteView:
        """Go back to the weights in the settings file."""
        return await self._set(call, None, query_of(call, _ResetQuery).version)

    async def _set(self, call: Call, weights: Weights | None, version: int | None) -> RouteView:
        channel = self._channel(call)
        if not await self._routes.set(channel, weights, call.key.name, time.time(), version):
            detail = "The weights have been changed since you read them. Read them again."
            raise Problem(409, "version_conflict", detail, "version")
        return await self._view(channel)

    def _channel(self, call: Call) -> Channel:
        channel: Channel = call.request.path_params["channel"]
        if channel not in self.settings.channels:
            raise Problem(404, "not_found", "No vendor sends such a channel.", "channel")
        return channel

    async def _view(self, channel: Channel) -> RouteView:
        from_file = self.settings.channels[channel]
        # Before the weights, so that a change in between makes the version stale, not them.
        changes = await self._routes.changes(channel, _CHANGES_SHOWN)
        routing = await self._routes.read_current()
        weights = routing.weights.get(channel, Weights(from_file))
        return RouteView(
            channel,
            {provider: weights.of(provider, None) for provider in from_file},
            weights.carriers,
            [
                Avoided(path.provider, path.audience, datetime.fromtimestamp(trust.since, UTC))
                for path, trust in sorted(routing.trust.items())
                if path.channel == channel and not trust.trusted
            ],
            changes,
            changes[0].version if changes else 0,
            from_file,
        )
