import random

import pytest

from pabal.delivery.routing.receipt_breaker import (
    CarrierPath,
    ReceiptBreakerState,
    ReceiptCount,
    evaluate,
)
from pabal.domain.receipts import Result

WINDOW = 60
KT, UNKNOWN = CarrierPath("sms", "a", "kt"), CarrierPath("sms", "a", "unknown")


def slots(start, end, result, count, known="kt", reported=None, vendor="a"):
    return [
        ReceiptCount("sms", vendor, known, reported, at, result, count)
        for at in range(start, end, 3)
    ]


def first_change(tallies, before=None, start=0):
    """The time of the first judgement that changes anything, and what it changes."""
    for now in range(start, start + 1200, 3):
        seen = [tally for tally in tallies if now - 3 * WINDOW <= tally.sent_at <= now - 3]
        if changes := evaluate(before or {}, seen, now, WINDOW):
            return now, {path: trust.trusted for path, trust in changes.items()}
    return None


def test_failed_receipts_condemn_a_carrier_at_once_whatever_its_past():
    tallies = slots(0, 300, Result.DELIVERED, 500) + slots(300, 900, Result.FAILED, 500)
    assert first_change(tallies) == (303, {KT: False})


def test_missing_receipts_do_so_well_within_a_window():
    tallies = slots(0, 300, Result.DELIVERED, 500) + slots(300, 900, None, 500)
    assert first_change(tallies) == (339, {KT: False})


def test_one_silent_carrier_among_unknown_numbers_is_noticed():
    others = slots(0, 900, Result.DELIVERED, 400, known=None, reported="skt")
    assert first_change(others + slots(300, 900, None, 100, known=None)) == (339, {UNKNOWN: False})


def test_recipients_faults_a_few_silences_and_thin_evidence_condemn_nobody():
    ordinary = slots(0, 900, Result.DELIVERED, 95, known=None) + slots(0, 900, None, 5, known=None)
    for result in (Result.UNREACHABLE, Result.OPTED_OUT, Result.UNKNOWN):
        assert first_change(ordinary + slots(0, 900, result, 1000)) is None
    assert first_change(slots(0, 3, Result.FAILED, 4)) is None


def test_a_carrier_whose_texts_are_all_rejected_is_moved():
    tallies = slots(0, 300, Result.DELIVERED, 500) + slots(300, 900, Result.REJECTED, 500)
    assert first_change(tallies) == (309, {KT: False})


@pytest.mark.parametrize("result", [Result.REJECTED, Result.UNREACHABLE])
@pytest.mark.parametrize(("known", "refused", "path"), [("kt", 95, KT), (None, 20, UNKNOWN)])
def test_refusals_count_against_a_vendor_only_if_another_does_better(result, known, refused, path):
    def receipts(vendor, refused):
        options = {"known": known, "vendor": vendor}
        delivered = slots(0, 900, Result.DELIVERED, 100 - refused, **options)
        return delivered + slots(0, 900, result, refused, **options)

    assert first_change(receipts("a", refused) + receipts("b", 2)) == (9, {path: False})
    assert first_change(receipts("a", refused) + receipts("b", refused - 5)) is None


def test_probes_that_are_still_rejected_for_one_carrier_restore_no_trust():
    probes = slots(0, 900, Result.DELIVERED, 2, None) + slots(0, 900, Result.REJECTED, 1, None)
    other = slots(0, 900, Result.DELIVERED, 100, None, vendor="b")
    assert first_change(probes + other, {UNKNOWN: ReceiptBreakerState(False, 0)}) == (
        603,
        {UNKNOWN: True},
    )


def test_good_probes_restore_trust_and_it_returns_over_a_window():
    probes = slots(0, 90, None, 1) + slots(90, 900, Result.DELIVERED, 1)
    assert first_change(probes, {KT: ReceiptBreakerState(False, 0)}) == (141, {KT: True})
    assert [ReceiptBreakerState(True, 141).share(now, WINDOW) for now in (141, 171, 201)] == [
        0.1,
        0.55,
        1,
    ]


def test_distrust_that_no_probe_tests_ends_by_itself():
    assert first_change([], {KT: ReceiptBreakerState(False, 0)}) == (603, {KT: True})


@pytest.mark.parametrize(("skt_is_failing", "closes_at"), [(False, 144), (True, 603)])
def test_unknown_numbers_return_with_the_carrier_that_failed(skt_is_failing, closes_at):
    """Every number has been learned meanwhile, so none of unknown carrier is left to probe with."""
    opened = [KT, UNKNOWN, *[KT._replace(audience="skt")] * skt_is_failing]
    states = dict.fromkeys(opened, ReceiptBreakerState(False, 0))
    probes = slots(0, 90, Result.FAILED, 1) + slots(90, 900, Result.DELIVERED, 1)
    now = 0
    while not states[UNKNOWN].trusted:
        now += 3
        states |= evaluate(states, [p for p in probes if p.sent_at < now], now, WINDOW)
    assert now == closes_at


def random_receipts(seed, share_unreachable):
    """Twenty minutes of five texts a slot at each vendor, to numbers of unknown carrier."""
    chance = random.Random(seed)
    return [
        ReceiptCount("sms", vendor, None, None, at, result, count)
        for at in range(0, 1200, 3)
        for vendor, share in share_unreachable.items()
        for bad in [sum(chance.random() < share for _ in range(5))]
        for result, count in ((Result.UNREACHABLE, bad), (Result.DELIVERED, 5 - bad))
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_bad_list_that_falls_unevenly_by_chance_opens_no_breaker(seed):
    assert first_change(random_receipts(seed, {"a": 0.1, "b": 0.1})) is None


@pytest.mark.parametrize("seed", range(5))
def test_a_vendor_that_refuses_a_quarter_of_thin_traffic_is_still_noticed(seed):
    at, changes = first_change(random_receipts(seed, {"a": 0.25, "b": 0.02}))
    assert changes == {UNKNOWN: False}
    assert at <= 3 * WINDOW
