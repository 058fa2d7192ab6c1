"""The receipt breaker: evaluates a provider by its receipts, per carrier, across all processes.

Durations are in receipt windows (`receipts.window`), and receipts are counted by when their message
was sent.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from math import inf, sqrt
from typing import Literal, NamedTuple

from pabal.delivery.routing.breaker import ramp
from pabal.domain.messages import Carrier, Channel
from pabal.domain.receipts import Result

FIRST_POLL = 0.25
MISSING_AFTER = 0.6
"""When a receipt counts as missing. The rest of the window is for senders to learn of it."""
SLOT = 0.05
"""The time resolution of the counts, and the pause between evaluations and between probes."""
LOOK_BACK = 3
_MOSTLY_REPORTED_AFTER = 0.15
_LONGEST_DISTRUST = 10
"""When an open breaker closes regardless, since probes may never reach the carrier at fault."""

Audience = Carrier | Literal["unknown"]


class CarrierPath(NamedTuple):
    channel: Channel
    provider: str
    audience: Audience
    """The carrier, or `unknown` for the numbers whose carrier was not known at sending."""


class ReceiptBreakerState(NamedTuple):
    trusted: bool
    since: float

    def share(self, now: float, window: float) -> float:
        return ramp(now - self.since, window) if self.trusted else 0.0


class ReceiptCount(NamedTuple):
    channel: Channel
    provider: str
    known_carrier: Carrier | None
    reported_carrier: Carrier | None
    sent_at: float
    """The start of a slot."""
    result: Result | None
    messages: int


class _Thresholds(NamedTuple):
    sample: int
    bad_share: float
    good_probes: int
    refusal_sample: int
    refused_share: float


_NEARLY_ALL = 0.8
_ONE_CARRIER = _Thresholds(
    sample=10, bad_share=0.5, good_probes=5, refusal_sample=20, refused_share=_NEARLY_ALL
)
# The smallest carrier has a fifth of the numbers.
_ANY_CARRIER = _Thresholds(
    sample=60, bad_share=0.15, good_probes=15, refusal_sample=60, refused_share=0.15
)
_TIMES_WORSE_THAN_PEERS = 4
_STANDARD_ERRORS = 4
"""By how much a vendor must be worse than its peers. It is high, since it is tested every slot."""
_SAMPLE_MULTIPLES = (1, 2, 3, 4)
"""A difference that could be chance in the latest receipts may be clear in more of them."""


def evaluate(
    before: Mapping[CarrierPath, ReceiptBreakerState],
    counts: Iterable[ReceiptCount],
    now: float,
    window: float,
) -> dict[CarrierPath, ReceiptBreakerState]:
    """Return the new state of each breaker that these counts open or close."""
    by_path: defaultdict[CarrierPath, list[ReceiptCount]] = defaultdict(
        list, {path: [] for path in before}
    )
    for receipt_count in sorted(counts, key=lambda receipt_count: -receipt_count.sent_at):
        if carrier := receipt_count.reported_carrier or receipt_count.known_carrier:
            by_path[CarrierPath(receipt_count.channel, receipt_count.provider, carrier)].append(
                receipt_count
            )
        if receipt_count.known_carrier is None:
            by_path[CarrierPath(receipt_count.channel, receipt_count.provider, "unknown")].append(
                receipt_count
            )

    changes = {}
    due_before = now - window * (SLOT + MISSING_AFTER)
    for path, evidence in by_path.items():
        trust = before.get(path, ReceiptBreakerState(True, 0))
        rule = _ANY_CARRIER if path.audience == "unknown" else _ONE_CARRIER
        evidence = [
            receipt_count for receipt_count in evidence if receipt_count.sent_at >= trust.since
        ]
        due = [receipt_count for receipt_count in evidence if receipt_count.sent_at <= due_before]
        peers = [
            receipt_count
            for other, theirs in by_path.items()
            if other != path and other._replace(provider=path.provider) == path
            for receipt_count in theirs
        ]
        if trust.trusted:
            reported = [receipt_count for receipt_count in evidence if receipt_count.result]
            flips = _is_failing(reported, rule) or _is_failing(due, rule)
            reported_before = now - window * _MOSTLY_REPORTED_AFTER
            flips = flips or any(
                _is_refusing(rule, some, peers, rule.refusal_sample * multiple, _STANDARD_ERRORS)
                for some in ([each for each in evidence if each.sent_at <= reported_before], due)
                for multiple in _SAMPLE_MULTIPLES
            )
        else:
            good, bad = _latest(due, rule.good_probes)
            has_recovered = good >= rule.good_probes and not bad
            has_recovered = has_recovered and not _is_refusing(rule, due, peers, rule.good_probes)
            has_recovered = has_recovered or _has_carrier_recovered(path, before)
            flips = has_recovered or now - trust.since > window * _LONGEST_DISTRUST
        if flips:
            changes[path] = ReceiptBreakerState(not trust.trusted, now)
    return changes


def _has_carrier_recovered(
    path: CarrierPath, states: Mapping[CarrierPath, ReceiptBreakerState]
) -> bool:
    """Return whether `path` is for unknown carriers, and the carrier that failed with it is well.

    Receipts teach each number's carrier, so too few may be left unknown to probe with.
    """
    carriers = [state for other, state in states.items() if other[:2] == path[:2] and other != path]
    return (
        path.audience == "unknown"
        and all(state.trusted for state in carriers)
        and any(state.since > states[path].since for state in carriers)
    )


def _is_failing(newest_first: list[ReceiptCount], rule: _Thresholds) -> bool:
    """Return whether too many of the latest receipts are failed or missing."""
    good, bad = _latest(newest_first, rule.sample)
    return bad >= rule.bad_share * max(good + bad, rule.sample)


def _is_refusing(
    rule: _Thresholds,
    newest_first: list[ReceiptCount],
    peers: list[ReceiptCount],
    sample: int,
    standard_errors: float = 0,
) -> bool:
    """Whether receipts blame so many messages or recipients that the vendor must be at fault.

    A bad list draws such receipts too, but from every vendor alike. So it takes `peers`, the other
    vendors' tallies for the same audience, doing far better over the same time, and by at least
    `standard_errors`. Only where nearly all texts are rejected is it enough that no peer is known
    to do as badly.
    """
    own: Counter[Result | None] = Counter()
    oldest = inf
    for receipt_count in newest_first:
        if own.total() >= sample and receipt_count.sent_at != oldest:
            break
        if receipt_count.result is not Result.OPTED_OUT:
            own[receipt_count.result] += receipt_count.messages
            oldest = receipt_count.sent_at
    refused = own[Result.REJECTED] + own[Result.UNREACHABLE]
    share = refused / max(own.total(), sample)
    if share < rule.refused_share:
        return False
    theirs: Counter[Result | None] = Counter()
    for receipt_count in peers:
        if oldest <= receipt_count.sent_at <= newest_first[0].sent_at:
            theirs[receipt_count.result] += receipt_count.messages
    undelivered = theirs.total() - theirs[Result.DELIVERED] - theirs[Result.OPTED_OUT]
    if theirs.total() >= sample / 2:
        return (
            undelivered / theirs.total() * _TIMES_WORSE_THAN_PEERS <= share
            and _z_score(refused, own.total(), undelivered, theirs.total()) >= standard_errors
        )
    return not undelivered and own[Result.REJECTED] >= _NEARLY_ALL * max(own.total(), sample)


def _z_score(bad: int, total: int, other_bad: int, other_total: int) -> float:
    """Return by how many standard errors one share of bad receipts exceeds another, lower one."""
    pooled = (bad + other_bad) / (total + other_total)
    error = sqrt(pooled * (1 - pooled) * (1 / total + 1 / other_total))
    return (bad / total - other_bad / other_total) / error


def _latest(newest_first: list[ReceiptCount], enough: int) -> tuple[int, int]:
    """Count the latest good and bad receipts, in whole slots. A recipient's fault is neither."""
    good = bad = 0
    slot = None
    for receipt_count in newest_first:
        if good + bad >= enough and receipt_count.sent_at != slot:
            break
        slot = receipt_count.sent_at
        if receipt_count.result is Result.DELIVERED:
            good += receipt_count.messages
        elif receipt_count.result in (None, Result.FAILED):
            bad += receipt_count.messages
    return good, bad
