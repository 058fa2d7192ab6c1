"""Keeps the messages of a key with `--only-to` from any other address."""

from collections.abc import Collection

from pabal.channels.registry import CHANNELS
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Channel, Lane
from pabal.domain.policy import Decision, DeliveryFacts, PolicyRule
from pabal.framework.wiring import Wiring


def is_allowed(only_to: Collection[str], channel: Channel, address: str) -> bool:
    """Return whether an address is one of `only_to`, as the channel compares addresses."""
    comparable = CHANNELS[channel].comparable
    return comparable(address) in map(comparable, only_to)


def check_only_to(facts: DeliveryFacts, now: float) -> Decision | None:
    """Drop a delivery to an address that its key may not reach, wherever the address came from."""
    message = facts.message
    if message.only_to is None or is_allowed(
        message.only_to, message.channel, facts.delivery.address
    ):
        return None
    return FinalOutcome.RECIPIENT_NOT_ALLOWED


async def only_to_rule(lane: Lane, wiring: Wiring) -> PolicyRule:
    """Return the send policy's rule for keys that may reach only some addresses."""
    return PolicyRule([check_only_to])
