import pytest

from pabal.history.stage import pause_after


@pytest.mark.parametrize(
    ("events", "age", "seconds"),
    [
        (2, 0.05, 0.0004),
        (10_000, 0.1, 0.4),
        (10_000, 3, 0),
        (10_000, -300, 0.5),
    ],
    ids=["quiet", "busy", "behind", "written by a clock that is ahead"],
)
def test_history_lets_a_batch_grow_only_while_it_is_busy_and_level(events, age, seconds):
    assert pause_after(events, age) == pytest.approx(seconds)
