"""A hold as the API shows it."""

from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from pabal.domain.messages import Lane
from pabal.holds.rules import Hold, HoldImpact, HoldState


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
    impact: Annotated[
        HoldImpact | None, Meta(description="As at its end. In a report of an active hold, as now.")
    ]


def hold_view(hold: Hold) -> HoldView:
    fields = asdict(hold)
    for name in ("placed_at", "ended_at"):
        fields[name] = fields[name] and datetime.fromtimestamp(fields[name], UTC)
    return HoldView(**asdict(fields.pop("selector")), **fields)
