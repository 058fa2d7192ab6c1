from pabal.domain import ids
from pabal.domain.messages import Content, Message
from pabal.holds.rules import Hold, HoldsAndCancellations, Selector


def message(accepted_at, **fields):
    message_id = ids.message_id(accepted_at * 1000, 1)
    return Message(1, message_id, "orders", "push", "bulk", "fcm", "t", Content(), 9e9, **fields)


def hold(name, discarded_at=None, **conditions):
    state = "discarded" if discarded_at else "holding"
    return Hold(name, Selector(**conditions), None, "admin", 0, state, None, discarded_at)


def catching(message, *holds):
    stops = HoldsAndCancellations()
    stops.set_holds(holds)
    return getattr(stops.matching_hold(message), "id", None)


def test_every_condition_must_hold():
    narrow = hold("narrow", caller="orders", template="sale", lane="bulk")
    assert catching(message(10, template="sale"), narrow) == "narrow"
    assert catching(message(10), narrow) is None
    assert catching(message(10, campaign="c1"), hold("other", campaign="c2")) is None


def test_a_discarded_hold_takes_only_earlier_messages_and_wins_over_a_holding_one():
    holds = hold("old", 5, lane="bulk"), hold("holding", lane="bulk"), hold("new", 20, lane="bulk")
    assert [catching(message(at), *holds) for at in (1, 10, 30)] == ["old", "new", "holding"]
