import random

from hypothesis import given
from hypothesis import strategies as st

from pabal.domain import ids


def test_the_stored_forms_never_change():
    message_id = ids.message_id(1_798_761_600_000, 0x1234_5678_9ABC_DE00)
    assert message_id == "01a2ce8bd400123456789abcde008024"
    assert ids.accepted_at(message_id) == 1_798_761_600
    assert ids.marker_bucket(message_id) == "123456789abcde"
    assert ids.delivery_id(message_id, "push", "token", 0) == 314_141_592_104_777_004


@given(st.integers(0, 2**47), st.integers(0, 2**63), st.integers(0, 31), st.integers(1, 15))
def test_any_mistyped_digit_is_noticed(accepted_ms, serial, place, change):
    good = ids.message_id(accepted_ms, serial)
    bad = f"{good[:place]}{int(good[place], 16) ^ change:x}{good[place + 1 :]}"
    assert ids.is_message_id(good)
    assert not ids.is_message_id(bad)


def test_other_text_is_no_id():
    assert not any(map(ids.is_message_id, ["", "0" * 32, "x" * 32, "batch"]))


def test_a_bucket_fills_however_slowly_ids_are_made():
    serials = ids.Serials(random.Random(1).getrandbits)
    made = [ids.message_id(hour * 3_600_000, serials.take(1, ttl=600)) for hour in range(512)]
    assert len(set(made)) == 512
    assert len(set(map(ids.marker_bucket, made))) == 2
    assert made == sorted(made)


def test_a_long_lived_message_keeps_no_short_lived_marks_alive():
    serials = ids.Serials(random.Random(1).getrandbits)
    short, long = (ids.message_id(0, serials.take(1, ttl)) for ttl in (600, 86_400))
    assert ids.marker_bucket(short) != ids.marker_bucket(long)
