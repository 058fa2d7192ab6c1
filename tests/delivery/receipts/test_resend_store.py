from msgspec.structs import replace
from sqlalchemy import select

from pabal.delivery.receipts import tables
from pabal.delivery.receipts.resend_rules import HeldRefusal
from pabal.domain.messages import Content, Message
from pabal.domain.receipts import Awaited, Receipt, ReceivedReceipt, Result, Ticket
from tests.history.samples import NOW, accepted, message_id


def refused(serial):
    content = Content(body="secret")
    message = Message(1, message_id(serial), "shop", "sms", "bulk", "user", "u-1", content, NOW)
    delivery = message.delivery_to("sms", "+821012345678")
    ticket = Ticket.of(delivery)
    awaited = Awaited(ticket, "a", None, "sms", "bulk", delivery.address, NOW)
    return delivery, (awaited, ReceivedReceipt("a", NOW, Receipt(ticket, Result.REJECTED)))


async def test_only_a_held_copy_outlives_its_time_and_a_repeat_does_not_prolong_the_hold(store):
    (first, first_pair), (second, second_pair) = refused(1), refused(2)
    await store.resends.keep([first, second, first], NOW + 60)
    assert await store.resends.hold([first_pair], NOW + 30) == {Ticket.of(first)}
    await store.delete_expired(NOW + 3600)

    assert await store.resends.hold([first_pair, second_pair], NOW + 99) == {Ticket.of(first)}
    assert await store.resends.held(None, 10) == [HeldRefusal(first, *first_pair, NOW + 30)]
    assert await store.resends.held(Ticket.of(first), 10) == []
    await store.resends.forget([Ticket.of(first)])
    assert await store.resends.held(None, 10) == []


async def test_a_copy_is_stored_in_one_place_and_erased_with_its_recipient(store, engine):
    delivery, (awaited, report) = refused(1)
    await store.history.write([accepted(1)], [])
    await store.resends.keep([delivery], NOW + 60)
    await store.receipts.pair([replace(awaited, copy=delivery)], [], 15, NOW + 60)

    await store.eraser.erase("default", [("user", "u-1")], NOW + 1, NOW + 999)

    assert await store.resends.hold([(awaited, report)], NOW + 30) == set()
    with engine.connect() as connection:
        assert "secret" not in connection.scalar(select(tables.awaited.c.record))
