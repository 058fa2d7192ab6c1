"""The send stage: check the mark, decide, call the vendor, set the mark, record the event."""

import logging
import random
import time
from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from pabal import metrics
from pabal.batching import Batcher
from pabal.consumer import Record, RetryAfter, dead_letter
from pabal.domain.endings import MENDABLE, STATUS_AND_REASON, Ending
from pabal.domain.events import Retirement, Status, Step
from pabal.domain.masking import masked
from pabal.domain.messages import Delivery, Lane
from pabal.domain.outcomes import Outcome, Verdict
from pabal.domain.sending import RetryPolicy, Wait, decide
from pabal.log import Log, Produce
from pabal.pipeline.marks import Marks
from pabal.pipeline.patience import patiently
from pabal.pipeline.records import value_of
from pabal.pipeline.routes import Route
from pabal.pipeline.topics import Topics
from pabal.settings import LaneSettings
from pabal.state.interface import State

logger = logging.getLogger(__name__)


class SendStage:
    """Once the vendor is called, nothing here gives up: to start over would send again."""

    def __init__(
        self,
        lane: Lane,
        limits: LaneSettings,
        routes: Mapping[str, Route],
        topics: Topics,
        log: Log,
        state: State,
    ) -> None:
        self._lane = lane
        self._time_limit = limits.time_limit
        self._policy = RetryPolicy(
            limits.attempts, limits.first_delay, limits.max_delay, random.random
        )
        self._routes = routes
        self._topics = topics
        self._log = log
        self._replays = metrics.REPLAYS.labels(lane)
        self._marks = Marks(state, lane)
        self._outbox: Batcher[Step | Retirement | Produce, None] = Batcher(self._append)

    async def handle(self, record: Record[Delivery]) -> None:
        delivery = value_of(record)
        route = self._routes[record.topic]
        if ended := await self._marks.read(delivery):
            self._replays.inc()
            # The first record of this ending may have been lost in a crash.
            await self._outbox.submit(_step(delivery, route, time.time(), Ending(ended)))
            return

        if not record.owned:
            await record.wait_owned()
        began = time.time()
        if dropped := decide(delivery.message, began):
            await self._marks.write(delivery, dropped, began)
            await self._outbox.submit(_step(delivery, route, began, dropped))
            return

        outcome = await route.provider.send(delivery, self._time_limit)
        outcome = route.blame.review(outcome, delivery.address)
        now = time.time()
        attempt = delivery.attempts + record.attempt
        fate = self._policy.after(outcome, delivery.message, attempt, now)
        step = _step(delivery, route, began, fate, outcome, round(abs(now - began) * 1000))
        if isinstance(fate, Wait):
            await self._outbox.submit(step)
            await self._retry(replace(delivery, attempts=attempt, not_before=fate.until))
            return
        if fate is not Ending.SENT:
            await self._before_failing(record, route, fate, outcome, began)
        await self._marks.write(delivery, fate, now)
        await self._outbox.submit(step)

    async def close(self) -> None:
        await self._marks.close()
        await self._outbox.close()

    async def _retry(self, delivery: Delivery) -> None:
        now = time.time()
        if delivery.message.ordering_key is not None:
            raise RetryAfter(max(delivery.not_before - now, 0))  # Its key's next must wait too.
        await self._outbox.submit(self._topics.to_retry(delivery, now))

    async def _before_failing(
        self, record: Record[Delivery], route: Route, ending: Ending, outcome: Outcome, began: float
    ) -> None:
        """Writes what a replay, stopped by the mark, would not write again."""
        if ending in MENDABLE:
            cause = f"{STATUS_AND_REASON[ending][1]}: {route.name}: {outcome.code}"
            await self._outbox.submit(dead_letter(record, self._topics.dead_letters, cause))
        elif ending is Ending.DEAD_ADDRESS:
            await self._outbox.submit(_retirement(record.value, route, outcome, began))

    async def _append(self, items: list[Step | Retirement | Produce]) -> None:
        events = [item for item in items if not isinstance(item, Produce)]
        records = [item for item in items if isinstance(item, Produce)]
        records += self._topics.to_history(events)
        await patiently(lambda: self._log.append(records))
        self._report([event for event in events if isinstance(event, Step)])

    def _report(self, steps: list[Step]) -> None:
        calls = Counter((step.provider, step.verdict, step.code) for step in steps if step.verdict)
        for (provider, verdict, code), count in calls.items():
            metrics.ATTEMPTS.labels(self._lane, provider, verdict).inc(count)
            if verdict is Verdict.ACCOUNT:
                fields = {"lane": self._lane, "provider": provider, "code": code, "count": count}
                logger.error("the vendor refuses our account", extra=fields)


def _step(
    delivery: Delivery,
    route: Route,
    at: float,
    fate: Ending | Wait,
    outcome: Outcome | None = None,
    duration_ms: int | None = None,
) -> Step:
    verdict, code, vendor_id = (
        (outcome.verdict, outcome.code, outcome.vendor_id) if outcome else (None, None, None)
    )
    status, reason = (Status.RETRYING, code) if isinstance(fate, Wait) else STATUS_AND_REASON[fate]
    return Step(
        delivery.message.id,
        delivery.id,
        at,
        status,
        status is not Status.RETRYING,
        reason,
        route.name,
        masked(delivery.address),
        delivery.siblings,
        verdict,
        code,
        vendor_id,
        duration_ms,
    )


def _retirement(delivery: Delivery, route: Route, outcome: Outcome, began: float) -> Retirement:
    return Retirement(
        app=delivery.message.app,
        kind=route.kind,
        token=delivery.address,
        dead_at=began if outcome.dead_at is None else min(max(outcome.dead_at, 0), began),
        code=outcome.code,
        scope=route.provider.scope if outcome.doubtful else None,
    )
