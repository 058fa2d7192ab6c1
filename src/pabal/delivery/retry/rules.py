"""What follows a call to a provider: the delivery ends, fails over, or is retried later."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from pabal.channels.registry import CHANNELS
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import Delivery, Message
from pabal.domain.outcomes import INVALID_RESULT, Outcome, Verdict
from pabal.domain.policy import Wait
from pabal.log.backoff import exponential_backoff

_FINAL_VERDICTS = {
    Verdict.SENT: FinalOutcome.SENT,
    Verdict.PERMANENT: FinalOutcome.REJECTED,
    Verdict.DEAD: FinalOutcome.DEAD_ADDRESS,
    Verdict.OPT_OUT: FinalOutcome.OPTED_OUT,
}


def after_attempt(delivery: Delivery, provider: str, outcome: Outcome, now: float) -> Delivery:
    """Return the delivery to retry, with this attempt and what its provider asked for noted."""
    ruled_out = delivery.ruled_out + ((provider,) if outcome.verdict is Verdict.ELSEWHERE else ())
    waits = delivery.waits_at(now)
    if (
        outcome.retry_after and not CHANNELS[delivery.message.channel].to_devices
    ):  # A push never fails over.
        waits[provider] = min(now + outcome.retry_after, delivery.message.expires_at)
    return replace(
        delivery,
        attempts=delivery.attempts + 1,
        last_provider=provider,
        ruled_out=ruled_out,
        kept_from=tuple(waits.items()),
    )


class FailoverOptions(NamedTuple):
    """The alternatives for a delivery that a provider has just failed to accept."""

    others: int
    """Other vendors that could carry it."""
    others_up: int
    in_outage: bool
    """The provider is failing every call, so the delivery may exceed its limit of attempts."""


NO_FAILOVER = FailoverOptions(others=0, others_up=0, in_outage=False)


@dataclass(frozen=True, slots=True)
class RetryPolicy:
    """A lane's limit of attempts and its exponential backoff."""

    attempts: int
    first_delay: float
    max_delay: float
    random: Callable[[], float]

    def after(
        self,
        outcome: Outcome,
        message: Message,
        attempt: int,
        now: float,
        failover_options: FailoverOptions = NO_FAILOVER,
    ) -> FinalOutcome | Wait:
        """Return how a delivery ends, or when to retry it, after call number `attempt` (from 1)."""
        verdict = outcome.verdict
        if final_outcome := _FINAL_VERDICTS.get(verdict):
            return final_outcome
        if verdict is Verdict.ACCOUNT and CHANNELS[message.channel].to_devices:
            # Other channels have a breaker, and wait behind it.
            return FinalOutcome.ACCOUNT_REFUSED
        if verdict is Verdict.ELSEWHERE and not failover_options.others:
            return FinalOutcome.REJECTED
        if verdict is Verdict.UNKNOWN and message.lane == "ad":
            # A missed advertisement does less harm than a repeated one.
            return FinalOutcome.UNANSWERED
        if outcome.code == INVALID_RESULT:
            # The adapter ran to its end, so each repeat may deliver.
            return FinalOutcome.UNANSWERED
        due = now + self._pause(outcome, message, attempt, failover_options)
        if due >= message.deadline:
            return FinalOutcome.TTL_ELAPSED
        # An unanswered call may deliver each time, so those stay limited even in an outage.
        is_excused = failover_options.in_outage and verdict is not Verdict.UNKNOWN
        return Wait(due) if attempt < self.attempts or is_excused else FinalOutcome.OUT_OF_ATTEMPTS

    def _pause(
        self, outcome: Outcome, message: Message, attempt: int, failover_options: FailoverOptions
    ) -> float:
        """Return the seconds until the next attempt: 0 to fail over to another provider at once."""
        # After no answer there is a pause all the same, in which a receipt may spare the repeat.
        may_fail_over = not outcome.recipient_only and outcome.verdict is not Verdict.UNKNOWN
        if may_fail_over and attempt <= failover_options.others_up:
            return 0.0
        # Where there is a choice, the router keeps it from this vendor, and another may have it.
        # A fallback is not put off in the hope that a vendor comes back.
        others = failover_options.others_up if message.fallback else failover_options.others
        has_choice = others and not outcome.recipient_only
        return self._delay(attempt, 0.0 if has_choice else outcome.retry_after or 0.0)

    def _delay(self, attempt: int, demanded: float) -> float:
        back_off = exponential_backoff(attempt, self.first_delay, self.max_delay)
        # Jitter only adds, so no wait is shorter than the vendor or the operator asked.
        return max(back_off, demanded) + back_off * self.random() / 2
