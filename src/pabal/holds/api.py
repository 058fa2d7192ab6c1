"""/v1/holds: stopping a kind of message, wherever it has got to."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from pabal.domain.events import AcceptedMessage
from pabal.domain.messages import InvalidField, Lane
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.holds.impact import impact_of
from pabal.holds.rules import (
    Hold,
    HoldImpact,
    HoldsAndCancellations,
    HoldState,
    Selector,
    UnsentCampaign,
)
from pabal.holds.store import HoldStore
from pabal.holds.views import HoldView, hold_view
from pabal.infra.request_fields import Label, RequestBody
from pabal.infra.sql.backend import StoreUnavailable
from pabal.keys.rules import is_person
from pabal.keys.store import KeyStore
from pabal.templates.store import TemplateStore

_LOOK_BACK = 3600
_TIME_TO_COUNT = 3.0


class HoldRequest(RequestBody, frozen=True):
    """Holds the messages that meet every condition given. At least one is needed."""

    template: Label | None = None
    caller: Label | None = None
    campaign: Label | None = None
    lane: Lane | None = None
    note: Label | None = None


class HoldReport(HoldView):
    held: Annotated[int, Meta(description="Matching messages that are due and waiting now.")]
    sent_before: Annotated[int, Meta(description="Messages that got out in the hour before it.")]
    sent_since: Annotated[int, Meta(description="Messages that got out while it was holding.")]


class Holds(Struct):
    items: list[HoldView]


class HoldRoutes(RouteGroup):
    """The holds endpoints. What they need of the features above holds is passed in."""

    def __init__(
        self,
        wiring: Wiring,
        *,
        count_sent: Callable[[Selector, float, float, float], Awaitable[tuple[int, int]]],
        count_held: Callable[[str], Awaitable[int]],
        find_campaign: Callable[[str], Awaitable[object]],
        find_unsent: Callable[[Selector], Awaitable[tuple[list[AcceptedMessage], bool]]],
        find_unsent_campaigns: Callable[
            [Hold, HoldsAndCancellations], Awaitable[list[UnsentCampaign]]
        ],
    ) -> None:
        super().__init__(wiring)
        self._holds = HoldStore(self.database)
        self._count_sent = count_sent
        self._count_held = count_held
        self._templates = TemplateStore(self.database)
        self._keys = KeyStore(self.database)
        self._find_campaign = find_campaign
        self._find_unsent = find_unsent
        self._find_unsent_campaigns = find_unsent_campaigns

    def endpoints(self) -> list[Endpoint]:
        every, one = "/v1/holds", "/v1/holds/{id}"
        return [
            Endpoint("POST", every, self.place_hold, "admin", 201, HoldRequest, HoldView),
            Endpoint("GET", every, self.list_holds, "admin", 200, returns=Holds),
            Endpoint("GET", one, self.get_hold, "admin", 200, returns=HoldReport),
            Endpoint("POST", f"{one}/release", self.release_hold, "admin", 200, returns=HoldView),
            Endpoint("POST", f"{one}/discard", self.discard_hold, "admin", 200, returns=HoldView),
        ]

    async def place_hold(self, call: Call) -> HoldView:
        """Stop new, queued and retrying messages within two seconds. They still expire."""
        conditions = asdict(call.body)
        note = conditions.pop("note")
        if not any(conditions.values()):
            raise InvalidField("", "needs a template, caller, campaign or lane")
        selector = Selector(**conditions)
        await self._check_names(selector)
        return hold_view(await self._holds.place(selector, note, call.key.name, time.time()))

    async def list_holds(self, _: Call) -> Holds:
        """List the holds in force, and those that ended in the last 90 days, newest first."""
        return Holds(list(map(hold_view, await self._holds.all())))

    async def get_hold(self, call: Call) -> HoldReport:
        """Count what releasing or discarding a hold would affect, and how many got out."""
        hold = await self._find(call)
        before, since = await self._count_sent(
            hold.selector, hold.placed_at - _LOOK_BACK, hold.placed_at, hold.ended_at or time.time()
        )
        held = 0
        if hold.state == "holding":
            impact = await self._impact(hold)
            hold, held = replace(hold, impact=impact), impact.held
        return HoldReport(
            **asdict(hold_view(hold)), held=held, sent_before=before, sent_since=since
        )

    async def release_hold(self, call: Call) -> HoldView:
        """Send what it holds, unless expired."""
        return await self._end(call, "released")

    async def discard_hold(self, call: Call) -> HoldView:
        """Cancel every matching message accepted until now. Later ones go out again."""
        return await self._end(call, "discarded")

    async def _check_names(self, selector: Selector) -> None:
        """Refuse an unknown name, which would hold nothing. A revoked key is still known."""
        template, caller = selector.template, selector.caller
        if template and template not in {each.name for each in await self._templates.latest()}:
            raise InvalidField("template", "there is no such template", "unknown_template")
        needs_key = caller and not is_person(caller)
        if needs_key and caller not in {key.name for key in await self._keys.list()}:
            raise InvalidField("caller", "no key has this name")
        if selector.campaign and not await self._find_campaign(selector.campaign):
            raise InvalidField("campaign", "no campaign has this id")

    async def _end(self, call: Call, state: HoldState) -> HoldView:
        hold, impact = await self._find(call), None
        if hold.state == "holding":
            # Counting can fail just when a hold must be ended, and ending it needs no figures.
            with suppress(StoreUnavailable, TimeoutError):
                async with asyncio.timeout(_TIME_TO_COUNT):
                    impact = await self._impact(hold)
            await self._holds.end(hold.id, state, call.key.name, time.time(), impact)
        hold = await self._find(call)
        if hold.state != state:
            raise Problem(409, "already_ended", f"The hold was already {hold.state}.")
        return hold_view(hold)

    async def _impact(self, hold: Hold) -> HoldImpact:
        in_force = HoldsAndCancellations()
        in_force.set_holds(await self._holds.in_force())
        in_force.cancelled = await self._holds.cancelled_since(0, time.time())
        unsent, is_complete = await self._find_unsent(hold.selector)
        campaigns = await self._find_unsent_campaigns(hold, in_force)
        impact = impact_of(hold, in_force, unsent, campaigns, time.time())
        if is_complete:
            return impact
        # The schedule counts any number cheaply, but only those that this hold stopped first.
        return replace(
            impact, held=max(impact.held, await self._count_held(hold.id)), complete=False
        )

    async def _find(self, call: Call) -> Hold:
        if hold := await self._holds.get(call.request.path_params["id"]):
            return hold
        raise Problem(404, "not_found", "There is no such hold.", "id")
