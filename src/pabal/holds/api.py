"""/v1/holds: stopping a kind of message, wherever it has got to."""

import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from pabal.domain.messages import InvalidField, Lane
from pabal.framework.http.endpoints import Call, Endpoint
from pabal.framework.http.problems import Problem
from pabal.framework.http.route_group import RouteGroup
from pabal.framework.wiring import Wiring
from pabal.holds.rules import Hold, HoldState, Selector
from pabal.holds.store import HoldStore
from pabal.infra.request_fields import Label, RequestBody
from pabal.keys.rules import is_person
from pabal.keys.store import KeyStore
from pabal.templates.store import TemplateStore

_LOOK_BACK = 3600


class HoldRequest(RequestBody, frozen=True):
    """Holds the messages that meet every condition given. At least one is needed."""

    template: Label | None = None
    caller: Label | None = None
    campaign: Label | None = None
    lane: Lane | None = None
    note: Label | None = None


class HoldView(Struct):
    id: str
    state: HoldState
    template: str | None
    caller: str | None
    campaign: str | None
    lane: Lane | None
    note: str | None
    placed_by: str
    placed_at: datetime
    ended_by: str | None
    ended_at: datetime | None


class HoldReport(HoldView):
    held: Annotated[int, Meta(description="Deliveries waiting now, less ordered ones.")]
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
    ) -> None:
        super().__init__(wiring)
        self._holds = HoldStore(self.database)
        self._count_sent = count_sent
        self._count_held = count_held
        self._templates = TemplateStore(self.database)
        self._keys = KeyStore(self.database)
        self._find_campaign = find_campaign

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
        return _view(await self._holds.place(selector, note, call.key.name, time.time()))

    async def list_holds(self, _: Call) -> Holds:
        """List the holds in force, and those that ended in the last 90 days, newest first."""
        return Holds(list(map(_view, await self._holds.all())))

    async def get_hold(self, call: Call) -> HoldReport:
        """How many it has caught, and how many got out."""
        hold = await self._find(call)
        before, since = await self._count_sent(
            hold.selector, hold.placed_at - _LOOK_BACK, hold.placed_at, hold.ended_at or time.time()
        )
        held = await self._count_held(hold.id)
        return HoldReport(**asdict(_view(hold)), held=held, sent_before=before, sent_since=since)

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
        await self._holds.end(call.request.path_params["id"], state, call.key.name, time.time())
        hold = await self._find(call)
        if hold.state != state:
            raise Problem(409, "already_ended", f"The hold was already {hold.state}.")
        return _view(hold)

    async def _find(self, call: Call) -> Hold:
        if hold := await self._holds.get(call.request.path_params["id"]):
            return hold
        raise Problem(404, "not_found", "There is no such hold.", "id")


def _view(hold: Hold) -> HoldView:
    fields = asdict(hold)
    for name in ("placed_at", "ended_at"):
        fields[name] = fields[name] and datetime.fromtimestamp(fields[name], UTC)
    return HoldView(**asdict(fields.pop("selector")), **fields)
