from hypothesis import given, settings
from hypothesis import strategies as st

from pabal.categories.rules import CountedMessage, RecipientLimit, add_to, has_room, needed_until

TTL = 50


@settings(derandomize=True, deadline=None)
@given(
    st.builds(RecipientLimit, st.integers(1, 4), st.integers(1, 10)),
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), max_size=15),
)
def test_a_message_is_stopped_only_if_it_is_new_and_the_window_is_full(limit, steps):
    tally, allowed_at, now = [], {}, 0
    for pause, name in steps:
        now += pause
        if now > needed_until(tally, limit):
            tally = []
        message = CountedMessage(str(name), now, TTL)
        recent = sum(now - at < limit.per for at in allowed_at.values())
        is_allowed = has_room([tally], message, limit)
        assert is_allowed == (name in allowed_at or recent < limit.count)
        if is_allowed:
            add_to([tally], message, limit)
            allowed_at.setdefault(name, now)


def test_a_tally_stays_small_when_messages_outlive_the_window():
    tally, limit = [], RecipientLimit(count=1, per=1)
    for second in range(1000):
        add_to([tally], CountedMessage(str(second), second, 86_400), limit)
    assert len(tally) == 101
