"""Tells a bad message or address from a provider that refuses nearly everything.

A refusal's code cannot settle this, since a provider with a fault of its own often blames each
recipient. The provider's other answers can. So a refusal is believed only once the provider has
accepted comparable messages since, and is doubted when it is one of many with few acceptances.
"""

from collections import deque
from enum import Enum
from math import inf
from typing import NamedTuple

from msgspec import Struct

LONGEST_WAIT = 2.0
"""Seconds to wait for further answers. Refusals may merely come back sooner than acceptances."""

_ANSWERS_KEPT = 100
_SECONDS_KEPT = 3600.0
_OTHER_CALLER_COUNTS_FOR = 10.0
_NEARLY_ALL = 0.8
_ONE_CARRIER = 0.15
"""The smallest carrier has a fifth of the numbers."""
_REFUSALS_TO_ALERT = 10


class RefusalFinding(Enum):
    MESSAGE_AT_FAULT = "the provider accepts comparable messages"
    PROVIDER_AT_FAULT = "the provider refuses nearly all comparable messages"
    UNCLEAR = "there are too few answers to tell"


class _HealthThreshold(NamedTuple):
    """How many acceptances, and what share of the answers, show that a provider is healthy."""

    accepted: int
    share: float


_OF_ONE_AUDIENCE = _HealthThreshold(accepted=5, share=0.5)
_OF_EVERY_CARRIER = _HealthThreshold(accepted=40, share=0.95)


class _Answer(Struct, gc=False):
    began: float
    caller: str
    refused: str | None = None
    """The address, if it was refused."""
    may_be_carrier: bool = False
    """It counts towards the refusal of one carrier among numbers of unknown carrier."""


class RecentAnswers:
    """One provider's latest answers for one audience: a channel and, for texts, a carrier.

    `least` is how many refused addresses make a pattern. An address counts once.
    """

    def __init__(self, least: int) -> None:
        self._least = least
        self._answers: deque[_Answer] = deque(maxlen=_ANSWERS_KEPT)
        self._accepted_at: dict[str, float] = {}
        self._refused_at: dict[str, float] = {}
        self._pattern_size = 0
        self._pattern_since = self._pattern_seen_at = -inf

    def accepted(self, caller: str, began: float) -> None:
        self._answers.append(_Answer(began, caller))
        self._accepted_at[caller] = began
        if self._pattern_size:
            self._update_pattern(began)

    def refused(
        self, caller: str, address: str, began: float, now: float, may_be_carrier: bool
    ) -> None:
        self._remove(address)
        self._answers.append(_Answer(began, caller, address, may_be_carrier))
        self._refused_at[caller] = now
        self._update_pattern(now)

    def refused_elsewhere_too(self, address: str, now: float) -> None:
        """Forget a refusal that another provider has agreed with."""
        self._remove(address)
        self._update_pattern(now)

    def accepted_elsewhere(self, address: str, now: float) -> None:
        """Count a refusal of unknown carrier against the provider, since another accepted it."""
        for answer in self._answers:
            answer.may_be_carrier |= answer.refused == address
        self._update_pattern(now)

    def is_worth_an_alert(self, now: float) -> bool:
        return self._pattern_size >= _REFUSALS_TO_ALERT and self._is_pattern_lasting(now)

    def had_pattern_since(self, when: float) -> bool:
        return self._pattern_seen_at >= when

    def evaluate(
        self, caller: str, began: float, now: float, *, any_carrier: bool, is_last_check: bool
    ) -> RefusalFinding | None:
        """Say whose fault a recorded refusal is, or return None to wait for further answers.

        `any_carrier` is for a number of unknown carrier: a few acceptances prove nothing then,
        since they may all be for other carriers. With `is_last_check` the result is never None.
        """
        if not any_carrier and self._is_only_caller_refused(caller, began, now):
            return RefusalFinding.MESSAGE_AT_FAULT
        if self._pattern_size:
            is_sure = is_last_check or self._is_pattern_lasting(now)
            return RefusalFinding.PROVIDER_AT_FAULT if is_sure else None
        since = [answer.refused is None for answer in self._answers if answer.began >= began]
        proof = _OF_EVERY_CARRIER if any_carrier else _OF_ONE_AUDIENCE
        enough = 1 if is_last_check and not any_carrier else proof.accepted
        if sum(since) >= max(enough, proof.share * len(since)):
            return RefusalFinding.MESSAGE_AT_FAULT
        return RefusalFinding.UNCLEAR if is_last_check else None

    def _is_pattern_lasting(self, now: float) -> bool:
        return self._pattern_size > 0 and now - self._pattern_since >= LONGEST_WAIT

    def _is_only_caller_refused(self, caller: str, began: float, now: float) -> bool:
        """Whether other callers' messages are accepted, and none of theirs refused."""
        if self._pattern_size:
            began = min(began, max(self._pattern_since, now - _OTHER_CALLER_COUNTS_FOR))
        lately = began - _OTHER_CALLER_COUNTS_FOR
        return any(
            other != caller and at >= began for other, at in self._accepted_at.items()
        ) and not any(other != caller and at >= lately for other, at in self._refused_at.items())

    def _remove(self, address: str) -> None:
        kept = (answer for answer in self._answers if answer.refused != address)
        self._answers = deque(kept, maxlen=_ANSWERS_KEPT)

    def _update_pattern(self, now: float) -> None:
        """Look for a run of the latest answers, of any length, in which too many are refusals."""
        size = refused = of_carrier = 0
        for count, answer in enumerate(reversed(self._answers), start=1):
            if answer.began < now - _SECONDS_KEPT:
                break
            refused += answer.refused is not None
            of_carrier += answer.may_be_carrier
            if refused >= max(self._least, _NEARLY_ALL * count):
                size = max(size, refused)
            if of_carrier >= max(self._least, _ONE_CARRIER * count):
                size = max(size, of_carrier)
        if size:
            self._pattern_seen_at = now
            if not self._pattern_size:
                self._pattern_since = now
        self._pattern_size = size
