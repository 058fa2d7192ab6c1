import asyncio
import time
from types import SimpleNamespace

from pabal.delivery.routing.fair_queue import FairQueue
from pabal.delivery.routing.push_route import PushRoute
from pabal.delivery.routing.quota import Quota
from pabal.delivery.routing.slots import ProviderLimits, ProviderSlots
from pabal.domain import ids
from pabal.domain.messages import Content, Message
from pabal.infra.rate_limits import RateLimit


def queue_of(items, **shares):
    queue = FairQueue(lambda tenant: shares.get(tenant, 1))
    for item in items.split():
        queue.append(item[0], item)
    return queue


def drain(queue, is_served=lambda item: True):
    order = []
    while queue:
        order.append(queue.peek())
        queue.pop(served=is_served(order[-1]))
    return " ".join(order)


def test_tenants_take_turns_by_their_shares_and_each_keeps_its_order():
    assert drain(queue_of("a1 a2 a3 a4 a5 b1 b2 c1", a=2)) == "a1 a2 b1 c1 a3 a4 b2 a5"


def test_an_item_that_was_not_served_costs_no_turn():
    assert drain(queue_of("a1 a2 a3 b1"), lambda item: item != "a1") == "a1 a2 b1 a3"


def test_a_flood_is_listed_last_and_removing_items_keeps_the_turns():
    queue = queue_of("a1 a2 a3 b1 c1 c2")
    assert " ".join(queue) == "a1 b1 c1 a2 c2 a3"
    queue.pop()
    queue.remove_if(lambda item: item in ("b1", "a2"))
    assert (len(queue), drain(queue)) == (3, "c1 a3 c2")


async def test_a_callers_message_passes_its_own_campaign_for_a_slot_and_for_the_rate(state):
    quota, order = Quota("fcm", RateLimit(400, 0), state), []
    slots = ProviderSlots("fcm", None, ProviderLimits(quota), 100)
    route = PushRoute("bulk", "fcm", slots)

    async def send(campaign):
        now = time.time()
        fields = ids.message_id(int(now * 1000), 1), "shop", "push", "bulk", "fcm", "token"
        message = Message(1, *fields, Content(), now + 60, campaign=campaign)
        record = SimpleNamespace(draining=False)
        with await route.admit(record, message.delivery_to("fcm", "token"), lambda _: None):
            order.append(campaign)

    await asyncio.gather(*map(send, [*["sale"] * 200, None]))
    await quota.close()
    assert order.index(None) < 90  # The first burst, and then its turn.
