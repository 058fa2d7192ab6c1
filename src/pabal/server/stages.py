"""The two registries of a server: the stage that each role runs, and the send policy's rules."""

from collections.abc import Awaitable, Callable
from functools import partial

from pabal.alerts.stage import add_alerts
from pabal.callbacks.changes import ChangeNotifier
from pabal.callbacks.stage import add_callbacks
from pabal.campaigns.stage import add_campaigns
from pabal.categories.limit_check import recipient_limit_rule
from pabal.categories.preference_check import preference_rule
from pabal.consent.ad_source import advertising_rule
from pabal.consent.inherited_refusals import keep_refusals
from pabal.dead_letters.stage import add_dead_letters
from pabal.delivery.fallback.stage import add_fallback
from pabal.delivery.receipts.stage import add_receipts
from pabal.delivery.resolve.stage import add_resolve
from pabal.delivery.retry.stage import add_retry
from pabal.delivery.send.address_source import address_rule
from pabal.delivery.send.policy import RuleFactory, expiry_rule
from pabal.delivery.send.setup import add_send
from pabal.digests.stage import add_digests
from pabal.erasure.messages import erase_related
from pabal.framework.wiring import Wiring
from pabal.history.stage import add_history
from pabal.holds.follower import holds_rule
from pabal.inbox.provider import InboxProvider
from pabal.ingest.stage import add_ingest
from pabal.keys.only_to import only_to_rule
from pabal.suppressions.check import suppression_rule
from pabal.usage.budgets import budget_rule
from pabal.users.device_expiry import add_device_expiry

SEND_POLICY: tuple[RuleFactory, ...] = (
    holds_rule,
    expiry_rule,
    address_rule,
    only_to_rule,
    suppression_rule,
    budget_rule,
    preference_rule,
    # These come last, since each counts the message if no other check objects.
    advertising_rule,
    recipient_limit_rule,
)
"""The rules that every delivery passes just before it is sent. The first objection wins."""


async def _add_campaigns_and_device_expiry(wiring: Wiring) -> None:
    await add_campaigns(wiring)
    add_device_expiry(wiring, keep_refusals)


STAGES: dict[str, Callable[[Wiring], Awaitable[None]]] = {
    "ingest": add_ingest,
    "resolve": add_resolve,
    "send": partial(add_send, policy=SEND_POLICY, built_in={"inbox": InboxProvider}),
    "retry": add_retry,
    "receipts": add_receipts,
    "fallback": add_fallback,
    "history": lambda wiring: add_history(wiring, ChangeNotifier(wiring), erase_related),
    "dead-letters": add_dead_letters,
    "campaigns": _add_campaigns_and_device_expiry,
    "digests": add_digests,
    "callbacks": add_callbacks,
    "alerts": add_alerts,
}
"""For each role, the function that adds its consumers and periodic tasks to a process."""
