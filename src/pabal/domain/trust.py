"""The slow breaker: judges a vendor by its receipts, for each carrier, across all processes.

Everything is measured in receipt windows, and counted by when the message was sent.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from pabal.domain.breaker import ramp
from pabal.domain.messages import Carrier, Channel
from pabal.domain.receipts import Result

FIRST_POLL = 0.25
MISSING_AFTER = 0.6
"""Leaves the rest of a window for judging, and for the verdict to reach the senders."""
SLOT = 0.05
"""The grain of the counts, and the pause between judgements and between probes."""
LOOK_BACK = 3
_LONGEST_DISTRUST = 10
"""Probes may never happen to reach the carrier at fault."""

Audience = Carrier | Literal["unknown"]


class Path(NamedTuple):
    channel: Channel
    provider: str
    audience: Audience
    """The carrier, or `unknown` for the numbers whose carrier was not known at sending."""


class Trust(NamedTuple):
    trusted: bool
    since: float

    def share(self, now: float, window: float) -> float:
        return ramp(now - self.since, window) if self.trusted else 0.0


class Tally(NamedTuple):
    channel: Channel
    provider: str
    known_carrier: Carrier | None
    reported_carrier: Carrier | None
    sent_at: float
    """The start of a slot."""
    result: Result | None
    messages: int


class _Rule(NamedTuple):
    sample: int
    bad_share: float
    good_probes: int


_ONE_CARRIER = _Rule(sample=10, bad_share=0.5, good_probes=5)
# The smallest carrier has a fifth of the numbers.
_ANY_CARRIER = _Rule(sample=60, bad_share=0.15, good_probes=15)


def judge(
    before: Mapping[Path, Trust], tallies: Iterable[Tally], now: float, window: float
) -> dict[Path, Trust]:
    """The paths whose trust changes."""
    by_path: defaultdict[Path, list[Tally]] = defaultdict(list, {path: [] for path in before})
    for tally in sorted(tallies, key=lambda tally: -tally.sent_at):
        if carrier := tally.reported_carrier or tally.known_carrier:
            by_path[Path(tally.channel, tally.provider, carrier)].append(tally)
        if tally.known_carrier is None:
            by_path[Path(tally.channel, tally.provider, "unknown")].append(tally)

    changes = {}
    for path, evidence in by_path.items():
        trust = before.get(path, Trust(True, 0))
        rule = _ANY_CARRIER if path.audience == "unknown" else _ONE_CARRIER
        evidence = [tally for tally in evidence if tally.sent_at >= trust.since]
        due = [t for t in evidence if t.sent_at + window * (SLOT + MISSING_AFTER) <= now]
        if trust.trusted:
            reported = [tally for tally in evidence if tally.result]
            flips = _is_sick(reported, rule) or _is_sick(due, rule)
        else:
            good, bad = _latest(due, rule.good_probes)
            is_healed = good >= rule.good_probes and not bad
            flips = is_healed or now - trust.since > window * _LONGEST_DISTRUST
        if flips:
            changes[path] = Trust(not trust.trusted, now)
    return changes


def _is_sick(newest_first: list[Tally], rule: _Rule) -> bool:
    good, bad = _latest(newest_first, rule.sample)
    return bad >= rule.bad_share * max(good + bad, rule.sample)


def _latest(newest_first: list[Tally], enough: int) -> tuple[int, int]:
    """Good and bad, over whole slots. A recipient's own fault is neither."""
    good = bad = 0
    slot = None
    for tally in newest_first:
        if good + bad >= enough and tally.sent_at != slot:
            break
        slot = tally.sent_at
        if tally.result is Result.DELIVERED:
            good += tally.messages
        elif tally.result in (None, Result.FAILED):
            bad += tally.messages
    return good, bad
