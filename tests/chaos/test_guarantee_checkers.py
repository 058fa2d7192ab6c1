"""Each checker passes a sound history and fails on a planted fault."""

import json
from dataclasses import replace

import pytest
from msgspec import structs

from pabal.simulator import Content, Fate, Received
from tests.support.guarantees import (
    Answered,
    Arrival,
    Cause,
    GuaranteeBroken,
    Permission,
    Submitted,
    arrivals_of,
    check_alerts,
    check_bounded_repeats,
    check_consent,
    check_demanded_waits,
    check_fallbacks,
    check_isolation,
    check_no_loss,
    check_no_repeats,
    check_no_stale_sends,
    check_no_stall,
    check_order,
    check_recovery,
    check_statuses,
    check_withheld,
    with_fallbacks,
    with_time_outs,
)


def message(n, tokens=("a",), **fields):
    return Submitted(str(n), f"id-{n}", tokens, position=n, **fields)


def arrival(n, at, answered=Answered.ACCEPTED, token="a", **fields):
    return Arrival(str(n), token, at, answered, **fields)


def status(name, reason=None, final=True, deliveries=()):
    return {"status": name, "final": final, "reason": reason, "deliveries": deliveries}


def broken(pattern):
    return pytest.raises(GuaranteeBroken, match=pattern)


def test_records_of_both_vendors_become_arrivals_in_order_of_time():
    fcm = json.dumps({"message": {"data": {"n": "1"}, "android": {"ttl": "60s"}}})
    records = [
        Received("fcm", 20, "f", {}, fcm, 1, 1, Fate.ANSWERED, 200, None, 20.5),
        Received("apns", 10, "a", {"apns-expiration": "99"}, '{"n": "2"}', 1, 1, Fate.HUNG),
        Received("apns", 11, "a", {"apns-expiration": "0"}, '{"n": "3"}', 1, 3, Fate.HUNG),
        Received("fcm", 30, None, {}, "not JSON", 1, 3, Fate.ANSWERED, 400),
    ]
    assert arrivals_of(records) == [
        Arrival("2", "a", 10, Answered.NEVER, kept_until=99, vendor="apns"),
        Arrival("3", "a", 11, Answered.NEVER, kept_until=11, vendor="apns"),
        Arrival("1", "f", 20, Answered.ACCEPTED, kept_until=80, took=0.5, vendor="fcm"),
    ]


@pytest.mark.parametrize(
    ("fate", "code", "answered"),
    [
        (Fate.ANSWERED, 429, Answered.REFUSED),
        (Fate.ANSWERED, 503, Answered.SERVER_ERROR),
        (Fate.UNPROCESSED, None, Answered.REFUSED),
        (Fate.DROPPED, None, Answered.NEVER),
        (Fate.ABANDONED, None, Answered.ABANDONED),
    ],
)
def test_a_fate_says_how_an_arrival_was_answered(fate, code, answered):
    (only,) = arrivals_of([Received("apns", 1, "a", {}, '{"n": "1"}', 1, 1, fate, code)])
    assert only.answered is answered


def test_no_loss_holds_when_every_miss_has_a_final_reason():
    statuses = {
        "id-2": status("expired", "ttl"),
        "id-3": status("sent", deliveries=[status("sent"), status("failed", "UNREGISTERED")]),
        "id-4": status("suppressed", "no_device"),
    }
    submitted = [message(1), message(2), message(3, ("a", "b")), message(4, ())]
    check_no_loss(submitted, [arrival(1, 1), arrival(3, 1)], statuses.get)


@pytest.mark.parametrize(
    "recorded",
    [
        None,
        status("sent", deliveries=[status("sent"), status("sent")]),
        status("failed"),
        status("failed", "busy", final=False),
    ],
)
def test_no_loss_fails_on_a_device_missed_without_a_final_reason(recorded):
    arrivals = [arrival(1, 1), arrival(1, 1, Answered.SERVER_ERROR, token="b")]
    with broken(r"n=1 id=id-1 missed \['b'\]"):
        check_no_loss([message(1, ("a", "b"))], arrivals, lambda _: recorded)


def test_no_loss_fails_on_a_message_that_vanished_before_it_had_a_device():
    with broken("n=1"):
        check_no_loss([message(1, ())], [])


def test_a_long_list_of_offenders_is_cut_and_counted():
    with broken("and 15 more$"):
        check_no_loss([message(n) for n in range(25)], [])


def test_repeats_are_counted_by_cause():
    answers = [Answered.REFUSED, Answered.SERVER_ERROR, Answered.NEVER, Answered.ABANDONED]
    arrivals = [arrival(1, at, answered) for at, answered in enumerate(answers)]
    arrivals += [arrival(1, 5), arrival(1, 6, token="b")]
    arrivals += [arrival(2, 99.9), arrival(3, 100.1, Answered.ABANDONED)]
    arrivals += [arrival(2, 110), arrival(3, 110)]
    assert check_bounded_repeats(arrivals, [100], in_flight_cap=2) == {
        Cause.REFUSED: 1,
        Cause.SERVER_ERROR: 1,
        Cause.UNANSWERED: 2,
        Cause.CRASH: 2,
    }


@pytest.mark.parametrize(
    ("first", "second"),
    [(50, 110), (99, 99.5), (105, 110)],
    ids=["settled long before", "repeated before", "first sent after"],
)
def test_a_crash_does_not_excuse_a_send_that_was_not_in_flight(first, second):
    with broken("n=1 to a: accepted at"):
        check_bounded_repeats([arrival(1, first), arrival(1, second)], [100], in_flight_cap=10)


@pytest.mark.parametrize("answered", [Answered.ACCEPTED, Answered.ABANDONED])
def test_a_crash_excuses_no_more_repeats_than_its_cap(answered):
    arrivals = [one for n in range(3) for one in (arrival(n, 99.9, answered), arrival(n, 110))]
    with broken("3 repeats for the crash at 100.000, but at most 2 calls"):
        check_bounded_repeats(arrivals, [100, 200], in_flight_cap=2)


def steady_sends(start=90):
    """The short chaos run: 3,000 messages, 150 a second, each answered in 50 ms."""
    return [arrival(n, start + n / 150, took=0.05) for n in range(3000)]


def sent_again(arrivals, at):
    return [replace(one, at=at + index / 150) for index, one in enumerate(arrivals)]


@pytest.mark.parametrize("start", [80, 90, 100], ids=["before", "around", "after"])
def test_a_crash_does_not_excuse_every_message_being_sent_twice(start):
    sends = steady_sends(start)
    with broken(r"3000 repeats for the crash at 100.000, but at most \d\d calls"):
        check_bounded_repeats(sends + sent_again(sends, 125), [100], settle=60)


def test_a_crash_does_not_excuse_a_replay_of_the_second_before_it():
    sends = steady_sends()
    uncommitted = [one for one in sends if 99 <= one.at < 100]
    with broken("150 repeats for the crash"):
        check_bounded_repeats(sends + sent_again(uncommitted, 125), [100])


@pytest.mark.parametrize("stopped_at", [100, 95], ids=["killed", "starved, then killed"])
def test_a_crash_excuses_the_calls_that_were_in_flight(stopped_at):
    sends = [one for one in steady_sends() if not stopped_at <= one.at < 101]
    in_flight = [one for one in sends if stopped_at - 0.2 <= one.at < stopped_at]
    arrivals = sends + sent_again(in_flight, 125)
    assert check_bounded_repeats(arrivals, [100], settle=60) == {Cause.CRASH: 30}


def test_a_call_that_was_read_after_its_sender_died_was_in_flight():
    assert check_bounded_repeats(twice(101, 110, Answered.ABANDONED), [100]) == {Cause.CRASH: 1}
    with broken("at most 0 calls"):
        check_bounded_repeats(twice(101, 110), [100])


def test_a_thaw_excuses_no_more_late_sends_than_were_in_flight_at_the_freeze():
    sends, freeze = steady_sends(), {"crashes": [95], "thaws": [111]}
    taken_over = [one for one in sends if one.at >= 101]
    late = [replace(one, at=111.1) for one in taken_over]
    assert check_bounded_repeats(sends + late[:20], **freeze) == {Cause.CRASH: 20}
    with broken("1350 repeats for the crash at 95.000"):
        check_bounded_repeats(sends + late, **freeze)
    with broken("then again at 114"):
        check_bounded_repeats(sends + sent_again(taken_over[:1], 114), **freeze)


def test_a_cut_connection_excuses_only_an_answer_that_was_on_its_way():
    arrivals = [arrival(1, 99.9, vendor="fcm"), arrival(1, 110)]
    assert check_bounded_repeats(arrivals, cuts=[("fcm", 100)]) == {Cause.UNANSWERED: 1}
    with broken("n=1"):
        check_bounded_repeats(arrivals, cuts=[("fcm", 99), ("apns", 100), ("fcm", 105)])


def judge_fallback(tokens, arrivals, **doubts):
    submitted, arrivals = with_fallbacks([message(1, tokens, fallback="+82")], arrivals)
    check_fallbacks(submitted, arrivals, lambda _: status("failed"), **doubts)
    check_bounded_repeats(arrivals)
    return submitted[0].tokens


def test_a_fallback_is_owed_when_no_device_took_the_push_and_is_wrong_when_one_did():
    refused = [arrival(1, 10, Answered.REFUSED, token) for token in "ab"]
    one_took, texted = [refused[0], arrival(1, 10, token="b")], arrival(1, 20, token="+82")
    assert judge_fallback("ab", [*refused, texted]) == ("a", "b", "sms:+82")
    assert judge_fallback("ab", one_took) == "ab"
    judge_fallback("ab", [*one_took, texted], crashes=[10.5])
    with broken("never fell back"):
        judge_fallback("ab", refused)
    with broken("fell back, though it was accepted"):
        judge_fallback("ab", [*one_took, texted])


def test_an_alimtalk_falls_back_once_and_only_if_it_failed():
    def talk(delivered):
        return arrival(1, 10, token="+82", is_alimtalk=True, delivered=delivered)

    texted = [arrival(1, at, token="+82") for at in (20, 30)]
    assert judge_fallback(["+82"], [talk(False), texted[0]]) == ("+82", "sms:+82")
    with broken("never fell back"):
        judge_fallback(["+82"], [talk(False)])
    with broken("fell back, though"):
        judge_fallback(["+82"], [talk(True), texted[0]])
    with broken("then again at 30"):
        judge_fallback(["+82"], [talk(False), *texted])


def test_what_must_wait_for_a_back_end_may_not_go_before_it_is_back():
    check_withheld([message(1)], [arrival(2, 5), arrival(1, 11)], until=10)
    with broken("n=1 was accepted at 9"):
        check_withheld([message(1)], [arrival(1, 9)], until=10)


def test_a_throttled_delivery_may_go_elsewhere_at_once_but_not_back_to_that_vendor():
    throttled = arrival(1, 10, Answered.REFUSED, vendor="solapi", throttled=True)
    elsewhere = arrival(1, 10.1, Answered.REFUSED, vendor="nhn")
    check_demanded_waits([throttled, elsewhere, arrival(1, 13, vendor="solapi")], 3)
    with broken("then again at 12.900"):
        check_demanded_waits([throttled, elsewhere, arrival(1, 12.9, vendor="solapi")], 3)


def test_order_ignores_repeats_other_queues_and_unanswered_attempts():
    submitted = [message(n, ("a", "b"), group="g") for n in (1, 2)]
    submitted += [message(0, group="h"), message(3), message(4)]
    arrivals = [arrival(4, 0), arrival(1, 1), arrival(2, 2), arrival(1, 3), arrival(0, 4)]
    arrivals += [arrival(2, 5, token="b"), arrival(1, 6, Answered.NEVER, "b"), arrival(3, 7)]
    check_order(submitted, arrivals)


@pytest.mark.parametrize(
    "arrivals",
    [
        [arrival(2, 1), arrival(1, 2)],
        [arrival(1, 1, Answered.SERVER_ERROR), arrival(2, 2), arrival(1, 3)],
        [arrival(2, 1, Answered.REFUSED), arrival(1, 2), arrival(2, 3)],
    ],
    ids=["swapped", "overtook a retry", "tried too early"],
)
def test_order_fails_when_a_later_message_gets_ahead(arrivals):
    with broken(r"n=1 \(position 1\) came after n=2"):
        check_order([message(1, group="g"), message(2, group="g")], arrivals)


def test_a_send_just_before_expiry_is_not_stale():
    check_no_stale_sends([message(1, expires_at=60)], [arrival(1, 59.9, kept_until=60)])


@pytest.mark.parametrize(
    ("stale", "complaint"),
    [
        (arrival(1, 65, Answered.REFUSED, kept_until=60), "arrived 5.000 s after"),
        (arrival(1, 30, kept_until=90), "may be delivered 30.000 s after"),
        (arrival(1, 30), "no TTL"),
    ],
)
def test_a_late_send_or_a_restarted_ttl_is_stale(stale, complaint):
    with broken(complaint):
        check_no_stale_sends([message(1, expires_at=60)], [stale])


def test_isolation_fails_when_too_many_bystanders_wait():
    bystanders = [message(n, accepted_at=10) for n in range(10)]
    arrivals = [arrival(n, 10.5) for n in range(9)] + [arrival(9, 40)]
    check_isolation(bystanders, arrivals, within=1, share=0.9)
    with broken("n=9 to a waited 30.000 s"):
        check_isolation(bystanders, arrivals, within=1)
    with broken("n=9 to a was never taken"):
        check_isolation(bystanders, arrivals[:9], within=1, share=0.5)


def test_a_pause_is_a_stall_only_while_something_waits():
    arrivals = [arrival(1, 1), arrival(2, 31)]
    check_no_stall(
        [message(1), message(2, accepted_at=30)], arrivals, longest_pause=5, rebalances=0
    )
    with broken("nothing was taken for 30.000 s before n=2"):
        check_no_stall([message(1), message(2)], arrivals, longest_pause=5, rebalances=0)


def test_a_rebalance_or_a_key_held_up_for_good_is_a_stall():
    with broken("2 rebalances"):
        check_no_stall([message(1)], [arrival(1, 1)], longest_pause=5, rebalances=2)
    with broken("n=2 to a was never taken"):
        check_no_stall([message(1), message(2)], [arrival(1, 1)], longest_pause=5, rebalances=0)


@pytest.mark.parametrize("check", [check_order, check_no_stale_sends])
def test_a_check_with_nothing_to_judge_is_an_error(check):
    with pytest.raises(ValueError, match="prove nothing"):
        check([message(1)], [arrival(1, 1)])


def text(vendor, at, status=200, reason=None, headers=None, **content):
    content = Content("SMS", "hi [n=1] [n=2]", **content)
    fate = Fate.ANSWERED if status else Fate.HUNG
    return Received(
        vendor, at, "+82", headers or {}, "", 1, 1, fate, status, reason, content=content
    )


@pytest.mark.parametrize(
    ("record", "answered"),
    [
        (text("solapi", 1), Answered.ACCEPTED),
        (text("twilio", 1, 201), Answered.ACCEPTED),
        (text("smtp", 1, 250), Answered.ACCEPTED),
        (text("nhn", 1, 200, "-2019"), Answered.REFUSED),
        (text("smtp", 1, 554, "5.6.0"), Answered.REFUSED),
        (text("solapi", 1, 500, "InternalError"), Answered.SERVER_ERROR),
    ],
)
def test_a_text_is_known_by_its_first_mark(record, answered):
    facts = {"vendor": record.vendor, "refused_for_good": record.reason == "-2019"}
    assert arrivals_of([record]) == [Arrival("1", "+82", 1, answered, **facts)]


def test_a_text_goes_to_a_second_vendor_only_once_a_distrusted_one_has_refused_it():
    def causes(first, second="nhn", distrusted=("solapi", 9), **options):
        arrivals = arrivals_of([first, text(second, 10)])
        return check_bounded_repeats(arrivals, distrusted=[distrusted], **options)

    assert causes(text("solapi", 1, reason="1024")) == {Cause.REFUSED: 1}
    refusal = {"delivered": False, "result": "3032", "result_at": 2}
    assert causes(text("solapi", 1, **refusal)) == {Cause.RECEIPT: 1}
    for options in (
        {"second": "solapi"},
        {"distrusted": ("nhn", 9)},
        {"distrusted": ("solapi", 11)},
        {"never_resent": {"1"}},
    ):
        with broken("accepted by solapi"):
            causes(text("solapi", 1, **refusal), **options)
    for change in ({"result": "3058"}, {"delivered": True}, {"result_at": 11}):
        with broken("accepted by solapi"):
            causes(text("solapi", 1, **refusal | change))


def test_a_refusal_for_good_excuses_no_repeat_to_that_vendor():
    refused = text("solapi", 1, reason="3032")
    arrivals = arrivals_of([refused, text("solapi", 10)])
    with broken("refused by solapi"):
        check_bounded_repeats(arrivals)
    assert check_bounded_repeats(arrivals, [1.2]) == {Cause.CRASH: 1}
    assert check_bounded_repeats(arrivals_of([refused, text("nhn", 10)])) == {Cause.REFUSED: 1}


def test_only_five_addresses_refused_by_one_vendor_within_three_seconds_excuse_a_retry():
    def causes(numbers="abcd", at=3.9, vendor="solapi"):
        refusal = text(vendor, at, reason="3032")
        others = [
            structs.replace(refusal, token=number, content=Content("SMS", f"[n=other{index}]"))
            for index, number in enumerate(numbers)
        ]
        records = [text("solapi", 1, reason="3032"), *others, text("solapi", 10)]
        return check_bounded_repeats(arrivals_of(records))

    assert causes() == {Cause.REFUSED: 1}
    for too_little in {"numbers": "abc"}, {"numbers": "abcc"}, {"at": 4.1}, {"vendor": "nhn"}:
        with broken("refused by solapi"):
            causes(**too_little)


def test_a_text_delivered_without_an_answer_is_not_lost():
    submitted = [message(1, ["+82"])]
    check_no_loss(submitted, arrivals_of([text("nhn", 1, None, delivered=True)]))
    with broken("no loss"):
        check_no_loss(submitted, arrivals_of([text("nhn", 1, None)]))


def test_only_vendors_that_take_a_ttl_must_be_given_one():
    submitted = [message(1, expires_at=61)]
    timely = text("twilio", 1, headers={"ValidityPeriod": "60"})
    check_no_stale_sends(submitted, arrivals_of([text("solapi", 1), text("smtp", 1), timely]))
    with broken("no TTL"):
        check_no_stale_sends(submitted, arrivals_of([text("twilio", 1)]))


NOON, EVENING = 3 * 3600, 12 * 3600
"""Of the first day of 1970, in Seoul."""


def test_consent_holds_by_day_and_at_night_for_email_or_those_who_agreed():
    ads = [message(n, lane="ad") for n in range(4)]
    arrivals = [
        arrival(0, NOON, kept_until=EVENING - 1),
        arrival(1, EVENING - 1, vendor="nhn"),
        arrival(2, EVENING, vendor="smtp"),
        arrival(3, EVENING, token="owl"),
        arrival(4, EVENING, token="stranger"),
    ]
    check_consent([*ads, message(4)], arrivals, {"a": Permission(), "owl": Permission(night=True)})


@pytest.mark.parametrize(
    ("permission", "planted", "complaint"),
    [
        (None, arrival(1, NOON, Answered.REFUSED, kept_until=NOON), "had no consent"),
        (Permission(since=NOON + 1), arrival(1, NOON, kept_until=NOON), "had no consent"),
        (Permission(until=NOON - 3), arrival(1, NOON, kept_until=NOON), "after a refusal"),
        (Permission(), arrival(1, EVENING, vendor="nhn"), "at 21:00:00, in quiet hours"),
        (Permission(), arrival(1, 23 * 3600 - 1, vendor="nhn"), "at 07:59:59, in quiet hours"),
        (Permission("UTC"), arrival(1, NOON, vendor="nhn"), "at 03:00:00, in quiet hours"),
        (Permission(), arrival(1, NOON, kept_until=EVENING), "may be delivered in quiet hours"),
        (Permission(), arrival(1, NOON), "may be delivered in quiet hours"),
    ],
)
def test_consent_fails_on_an_advertisement_that_was_not_allowed(permission, planted, complaint):
    with broken(complaint):
        check_consent([message(1, lane="ad")], [planted], {"a": permission})


def twice(first, second, answered=Answered.ACCEPTED):
    return [arrival(1, first, answered), arrival(1, second)]


@pytest.mark.parametrize(
    ("excuse", "allowed", "not_allowed", "cause"),
    [
        ({"marks_away": [(20, 30)]}, twice(25, 50), twice(10, 50), Cause.MARK),
        ({"marks_away": [(20, 30)]}, twice(10, 25), twice(40, 50), Cause.MARK),
        ({"marks_lost": [(0, 25, 30)]}, twice(10, 50), twice(31, 50), Cause.MARK),
        ({"marks_lost": [(0, 25, 30)]}, twice(10, 26), twice(10, 20), Cause.MARK),
        ({"marks_lost": [(20, 20, 30)]}, twice(21, 50), twice(10, 50), Cause.MARK),
    ],
)
def test_redis_excuses_only_the_repeats_that_it_touches(excuse, allowed, not_allowed, cause):
    assert check_bounded_repeats(allowed, **excuse) == {cause: 1}
    with broken("then again"):
        check_bounded_repeats(not_allowed, **excuse)


def test_marks_that_are_away_excuse_no_lane_that_must_wait_for_them():
    with broken("then again"):
        check_bounded_repeats(twice(25, 26), marks_away=[(20, 30)], never_unchecked={"1"})


def test_only_an_answer_at_the_end_of_the_time_limit_counts_as_none():
    late, prompt = (with_time_outs(twice(at, 30), {"1": [("…", 10, 20)]}) for at in (19.5, 10.5))
    assert check_bounded_repeats(late) == {Cause.UNANSWERED: 1}
    check_no_repeats(late, 0, 60)
    with broken("then again"):
        check_bounded_repeats(prompt)


@pytest.mark.parametrize("answered", [Answered.ACCEPTED, Answered.ABANDONED])
def test_no_repeats_fails_on_a_call_that_was_broken_off_or_forgotten(answered):
    check_no_repeats(twice(10, 20, Answered.SERVER_ERROR), 0, 60)
    with broken("then again at 20"):
        check_no_repeats(twice(10, 20, answered), 0, 60)


def test_the_attempt_after_a_time_out_is_not_taken_for_it():
    arrivals = twice(10, 15.5, Answered.NEVER)
    assert with_time_outs(arrivals, {"1": [("…", 10, 15), ("…another", 14, 16)]}) == arrivals


def test_a_call_in_flight_as_a_restart_begins_must_be_seen_through_too():
    with broken("then again at 13"):
        check_no_repeats([arrival(1, 9.9, Answered.ABANDONED, took=0.2), arrival(1, 13)], 10, 60)


@pytest.mark.parametrize("answered", [Answered.NEVER, Answered.ABANDONED])
def test_an_unanswered_advertisement_must_not_go_again(answered):
    with broken("then again"):
        check_bounded_repeats(twice(10, 20, answered), never_resent={"1"})


def ended(*names, final=True):
    return status(names[0], final=final, deliveries=[status(name) for name in names])


TAKEN = [arrival(1, 10)]
TEXT = {"vendor": "solapi", "result_at": 11}


def judge_status(recorded, arrivals, tokens=("a",), expires_at=20, barred=False, **doubts):
    submitted = [message(1, tokens, accepted_at=9, expires_at=expires_at, barred=barred)]
    check_statuses(submitted, arrivals, lambda _: recorded, now=100, **doubts)


@pytest.mark.parametrize(
    ("recorded", "arrivals", "given"),
    [
        (ended("sent"), TAKEN, {}),
        (ended("delivered"), [arrival(1, 10, delivered=True, **TEXT)], {}),
        (ended("failed"), [arrival(1, 10, delivered=False, **TEXT)], {}),
        (ended("failed"), [arrival(1, 10, Answered.REFUSED)], {}),
        (ended("unknown"), [arrival(1, 10, Answered.NEVER)], {}),
        (ended("unknown"), TAKEN, {"cuts": [(None, 10.5)]}),
        (ended("expired"), [], {}),
        (ended("expired"), TAKEN, {"crashes": [10.5]}),
        (ended("suppressed"), TAKEN, {"crashes": [10.5], "barred": True}),
        (ended("sent", "expired"), TAKEN, {"tokens": ("a", "b")}),
        (status("suppressed"), [], {"barred": True}),
    ],
)
def test_a_status_that_the_vendors_bear_out_holds(recorded, arrivals, given):
    judge_status(recorded, arrivals, **given)


@pytest.mark.parametrize(
    ("recorded", "arrivals", "given", "complaint"),
    [
        (None, TAKEN, {}, "not final"),
        (ended("failed"), [arrival(1, 10, Answered.REFUSED, throttled=True)], {}, "without cause"),
        (ended("unknown"), [arrival(1, 10, Answered.NEVER)], {"expires_at": 900}, "without cause"),
        (ended("sent", final=False), TAKEN, {}, "not final"),
        (ended("sent"), [arrival(1, 10, Answered.SERVER_ERROR)], {}, "claims more"),
        (ended("sent", "sent"), TAKEN, {"tokens": ("a", "b")}, "claims more"),
        (ended("delivered"), [arrival(1, 10, delivered=False, **TEXT)], {}, "should be failed"),
        (ended("sent"), [arrival(1, 10, delivered=True, **TEXT)], {}, "should be delivered"),
        (ended("unknown"), TAKEN, {}, "should be sent"),
        (ended("expired"), TAKEN, {"crashes": [50]}, "should be sent"),
        (ended("suppressed"), TAKEN, {"crashes": [50], "barred": True}, "should be sent"),
        (ended("suppressed"), TAKEN, {"crashes": [10.5]}, "should be sent"),
        (ended("expired"), TAKEN, {"cuts": [(None, 10.5)]}, "should be sent"),
        (ended("expired"), TAKEN, {"crashes": [10.5], "expires_at": 900}, "should be sent"),
        (ended("expired"), [], {"expires_at": 900}, "expired without cause"),
        (
            ended("expired"),
            [arrival(1, 10, Answered.REFUSED)],
            {"expires_at": 900},
            "without cause",
        ),
        (ended("failed"), [], {}, "failed without cause"),
        (ended("failed"), [arrival(1, 10, Answered.SERVER_ERROR)], {}, "failed without cause"),
        (ended("unknown"), [], {"crashes": [90], "expires_at": 900}, "unknown without cause"),
        (ended("unknown"), [], {}, "unknown without cause"),
        (status("suppressed"), [], {}, "suppressed without cause"),
    ],
)
def test_statuses_fail_on_one_that_is_missing_or_untrue(recorded, arrivals, given, complaint):
    with broken(complaint):
        judge_status(recorded, arrivals, **given)


RECOVERING = [
    message(1, accepted_at=90),
    message(2, accepted_at=101),
    message(3, accepted_at=104, lane="bulk"),
    message(4, accepted_at=200),
]


def test_recovery_lasts_until_every_path_sends_and_the_backlog_has_gone():
    arrivals = [arrival(1, 112), arrival(2, 102), arrival(3, 105), arrival(4, 201)]
    assert check_recovery(RECOVERING, arrivals, since=100) == 12


@pytest.mark.parametrize(
    ("times", "complaint"),
    [
        ({1: 131, 2: 102, 3: 105}, "n=1 went 31.0 s after"),
        ({1: 101, 3: 105, 4: 201}, "n=4 went 101.0 s after"),
        ({1: 101, 2: 102, 4: 201}, "bulk.*never sent again"),
    ],
)
def test_recovery_fails_on_a_slow_backlog_or_a_path_that_stays_dead(times, complaint):
    with broken(complaint):
        check_recovery(RECOVERING, [arrival(n, at) for n, at in times.items()], since=100)


OUTAGE = [(10, 40, ["redis"], ["lane:*"])]


def test_alerts_hold_when_the_right_ones_opened_and_closed():
    check_alerts([("redis", 15, 35), ("lane:bulk", 20, 39)], OUTAGE)


@pytest.mark.parametrize(
    ("alerts", "complaint"),
    [
        ([], "redis did not open"),
        ([("redis", 5, 35)], "redis did not open"),
        ([("redis", 15, None)], "redis never closed"),
        ([("redis", 15, 20), ("redis", 25, 35)], "redis opened at 25.0"),
        ([("redis", 15, 35), ("kafka", 16, 35)], "kafka opened at 16.0"),
        ([("redis", 15, 35), ("lane:bulk", 50, 60)], "lane:bulk opened at 50.0"),
    ],
)
def test_alerts_fail_on_one_that_is_missing_stuck_doubled_or_wrong(alerts, complaint):
    with broken(complaint):
        check_alerts(alerts, OUTAGE)
