"""Whether a letter may be replayed, when its message has more than one channel."""

import pytest
from msgspec.structs import replace

from pabal.dead_letters.rules import DeadLetter, MessageHistory, result_by_history, result_by_marker
from pabal.domain import ids
from pabal.domain.events import AcceptedMessage, Status
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Content, FallbackChannel, Message
from pabal.domain.replays import next_generation
from tests.support.events import make_event

ID = ids.message_id(1000, 1)
ACCEPTED = AcceptedMessage(
    id=ID,
    caller="shop",
    app="default",
    channel="push",
    lane="bulk",
    kind="user",
    to="u",
    expires_at=600,
    fallback=("sms",),
)
MESSAGE = Message(
    1,
    ID,
    "shop",
    "push",
    "bulk",
    "user",
    "u",
    Content(),
    600,
    fallback=(FallbackChannel("sms", Content()),),
).starting(1)
PHONE, TABLET = (MESSAGE.delivery_to("android", token, 2) for token in ("phone", "tablet"))
SMS = MESSAGE.fallen_back(2).delivery_to("sms", "+821020000000")


def step(delivery, status=Status.FAILED, final=True):
    channel, siblings = delivery.message.channel, delivery.siblings
    return make_event(ID, delivery.id, 5, status, final, siblings=siblings, channel=channel)


def letter(delivery, state="waiting"):
    bare = DeadLetter(delivery.id, 5, "no_vendor", "no_vendor", None, None, None, "bulk", state)
    return replace(bare, channel=delivery.message.channel, successor=next_generation(delivery).id)


def fate(delivery, steps, *kin):
    return result_by_history(delivery, [letter(delivery), *kin], MessageHistory(ACCEPTED, steps))


NO_PUSH = [step(PHONE), step(TABLET)]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([], "under_way"),
        ([step(PHONE)], "under_way"),
        (NO_PUSH, "under_way"),
        ([*NO_PUSH, step(SMS, Status.RETRYING, final=False)], "under_way"),
        ([*NO_PUSH, step(SMS, Status.SENT, final=False)], "under_way"),
        ([*NO_PUSH, step(SMS, Status.DELIVERED)], "got_through"),
        ([*NO_PUSH, step(SMS)], "replayed"),
        ([step(PHONE), step(TABLET, Status.SENT)], "replayed"),
        ([step(PHONE), step(PHONE, Status.SENT), step(TABLET)], "got_through"),
    ],
)
def test_a_letter_waits_for_the_fallback_and_yields_to_its_success(steps, expected):
    assert fate(PHONE, steps) == expected


def test_a_message_that_died_on_two_channels_is_replayed_on_one_at_a_time():
    dead, replayed, again = [*NO_PUSH, step(SMS)], letter(PHONE, "replayed"), next_generation(PHONE)
    on_its_way = [*dead, step(again, Status.RETRYING, final=False)]

    assert result_by_marker(SMS, FinalOutcome.NO_VENDOR.marker, [letter(SMS), replayed]) is None
    assert fate(SMS, dead, replayed) == "under_way"
    assert fate(SMS, on_its_way, replayed) == "under_way"
    assert fate(SMS, [*dead, step(again, Status.SENT)], replayed) == "got_through"
    assert fate(SMS, [*dead, step(again)], replayed) == "replayed"
    assert fate(TABLET, on_its_way, replayed) == "replayed"


def test_a_replay_keeps_the_expiry_and_is_not_cut_short_for_a_fallback():
    again = next_generation(replace(PHONE, attempts=9, not_before=99, ruled_out=("a",)))

    assert (again.attempts, again.not_before, again.ruled_out) == (0, 0, ())
    assert (again.message.expires_at, again.message.leg_ends_at) == (600, None)
