"""A feature adds a check and a fact source to the send policy without editing it."""

import time
from typing import NamedTuple

from pabal.delivery.send.policy import SendPolicy
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Content, Message
from pabal.domain.policy import PolicyRule, check_expired


class Blocked(NamedTuple):
    value: bool


class Blocklist:
    def __init__(self):
        self.looked_up = []

    def is_stale(self, facts, now):
        return facts.get(Blocked) is None

    async def refresh(self, facts):
        self.looked_up.append(facts.delivery.address)
        facts.put(Blocked(facts.delivery.address == "blocked"))


def check_blocked(facts, now):
    return FinalOutcome.SUPPRESSED if facts.get(Blocked).value else None


async def test_a_new_rule_decides_on_its_own_fact_and_an_expired_message_needs_no_lookup():
    source = Blocklist()
    policy = SendPolicy([PolicyRule([check_expired]), PolicyRule([check_blocked], source)])

    async def decision(address, ttl):
        expires_at = time.time() + ttl
        message = Message(
            1, "0" * 32, "shop", "push", "bulk", "fcm", address, Content(), expires_at
        )
        return await policy.refresh_and_check(policy.facts_about(message.delivery_to("a", address)))

    assert await decision("allowed", 600) is None
    assert await decision("blocked", 600) is FinalOutcome.SUPPRESSED
    assert await decision("late", -1) is FinalOutcome.TTL_ELAPSED
    assert source.looked_up == ["allowed", "blocked"]
