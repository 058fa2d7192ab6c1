"""Holds back a provider's refusal until its other answers show whether to believe it."""

import asyncio
import time
from collections import defaultdict
from functools import partial

from msgspec.structs import replace

from pabal.channels.registry import CHANNELS
from pabal.delivery.routing.refusals import LONGEST_WAIT, RecentAnswers, RefusalFinding
from pabal.domain.messages import Carrier, Channel, Delivery, Lane
from pabal.domain.outcomes import Outcome, Verdict
from pabal.infra import metrics

_CHECK_INTERVAL = 0.02
_REFUSALS_IN_A_PATTERN = 5
_REFUSED_PUSHES_IN_A_PATTERN = 10


class RefusalWatch:
    """What one process has seen of one provider's refusals. All of its lanes share it.

    It decides only what becomes of a refused delivery, and never keeps any other from the
    provider. So no batch of bad addresses can take a healthy provider out of use.
    """

    def __init__(self) -> None:
        self._texts: defaultdict[tuple[Channel, Carrier | None], RecentAnswers] = defaultdict(
            partial(RecentAnswers, _REFUSALS_IN_A_PATTERN)
        )
        self._pushes = RecentAnswers(_REFUSED_PUSHES_IN_A_PATTERN)

    def answers_for(self, delivery: Delivery) -> RecentAnswers:
        """Return the provider's latest answers to deliveries that are comparable to this one."""
        message = delivery.message
        if CHANNELS[message.channel].to_devices:
            return self._pushes
        return self._texts[message.channel, _carrier_of(delivery)]

    def record_refusal(
        self, provider: str, delivery: Delivery, outcome: Outcome, began: float, now: float
    ) -> None:
        message, answers = delivery.message, self.answers_for(delivery)
        # A stale list has as many dead numbers as a carrier has numbers.
        may_be_carrier = is_of_unknown_carrier(delivery) and outcome.verdict is not Verdict.DEAD
        answers.refused(message.caller, delivery.address, began, now, may_be_carrier)
        if answers.is_worth_an_alert(now):
            audience = _carrier_of(delivery) or message.channel
            metrics.MASS_REFUSALS.labels(provider, audience).inc()


class RefusalWaits:
    """Lets a route's refused deliveries wait to learn whether the provider is at fault.

    Each holds a worker while it waits, so only half of the workers may.
    """

    def __init__(self, workers: int) -> None:
        self._places = max(1, workers // 2)

    async def finding(
        self, answers: RecentAnswers, delivery: Delivery, began: float, any_carrier: bool
    ) -> RefusalFinding:
        """Wait up to `LONGEST_WAIT` to learn whose fault a recorded refusal is.

        With no place to wait in, an unclear first refusal is doubted, and so is looked at again.
        """
        message = delivery.message
        evaluate = partial(answers.evaluate, message.caller, began, any_carrier=any_carrier)
        if not self._places:
            finding = evaluate(time.time(), is_last_check=delivery.attempts > 0)
            return finding or RefusalFinding.PROVIDER_AT_FAULT
        now = time.time()
        until = now + min(LONGEST_WAIT, (message.deadline - now) / 4)
        self._places -= 1
        try:
            while not (finding := evaluate(now, is_last_check=now >= until)):
                await asyncio.sleep(_CHECK_INTERVAL)
                now = time.time()
        finally:
            self._places += 1
        return finding


def is_of_unknown_carrier(delivery: Delivery) -> bool:
    return CHANNELS[delivery.message.channel].has_carriers and delivery.message.carrier is None


def to_be_retried(outcome: Outcome, lane: Lane, provider: str) -> Outcome:
    """Turn a refusal that may be the provider's fault into a retry. Alerts still count it."""
    metrics.RECIPIENT_FAULTS.labels(lane, provider).inc()
    return replace(outcome, verdict=Verdict.RETRY, recipient_only=True)


def _carrier_of(delivery: Delivery) -> Carrier | None:
    return delivery.message.carrier if CHANNELS[delivery.message.channel].has_carriers else None
