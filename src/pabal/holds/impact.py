"""Counts what releasing or discarding a hold would affect. No I/O."""

from collections.abc import Iterable

from pabal.domain.events import AcceptedMessage
from pabal.holds.rules import Hold, HoldImpact, HoldsAndCancellations, UnsentCampaign


def impact_of(
    hold: Hold,
    in_force: HoldsAndCancellations,
    unsent: Iterable[AcceptedMessage],
    campaigns: list[UnsentCampaign],
    now: float,
) -> HoldImpact:
    """Count the unsent messages that match a hold, whichever hold stopped them first.

    One that has expired, or was cancelled or discarded, is left out even if history lags behind.
    """
    held = scheduled = also_held = 0
    others = HoldsAndCancellations()
    others.set_holds(each for each in in_force.holds if each.id != hold.id)
    for message in unsent:
        if not hold.selector.matches(message) or message.expires_at <= now:
            continue
        other = others.matching_hold(message)
        if message.id in in_force.cancelled or (other and other.state == "discarded"):
            continue
        if message.send_at and message.send_at > now:
            scheduled += 1
        else:
            held += 1
            also_held += other is not None
    return HoldImpact(held, also_held, scheduled, campaigns)
