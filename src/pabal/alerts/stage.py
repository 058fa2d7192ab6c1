"""The alerts role: stands as judge, and while it is the judge, opens, closes and tells."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace
from prometheus_client.core import Metric

from pabal.alerts import gauges
from pabal.alerts.cluster_metrics import Inquiry
from pabal.alerts.incidents import Incident, Tracker, merge, owed_to
from pabal.alerts.leader_election import LeaderElection
from pabal.alerts.notifier import AlertNotifier
from pabal.alerts.reporter import watch_of
from pabal.alerts.rules import Rules
from pabal.alerts.shared_state import OUTAGES, Ledger, incidents_in
from pabal.framework.wiring import Wiring
from pabal.infra.periodic import PeriodicTask

logger = logging.getLogger(__name__)

_TIME_TO_PUBLISH = 1.0


async def add_alerts(wiring: Wiring) -> None:
    wiring.parts["alerts"] = Evaluator(wiring)


class Evaluator(PeriodicTask):
    """A round waits for no back end and no receiver: each has a chore of its own.

    A notice is sent at least once. A crash just after sending has the successor send it again.
    """

    def __init__(self, wiring: Wiring) -> None:
        self._settings = settings = wiring.settings
        super().__init__("alerts", settings.alerts.interval, self._judge)
        self.incidents: list[Incident] = []
        """Kept up to date by every candidate, which may have to take over with no board."""
        self._watch = watch_of(wiring)
        process, boards = self._watch.report.process, list(self._watch.boards)
        self._council = LeaderElection(process, boards, settings.alerts)
        self._inquiry = inquiry = Inquiry(wiring, self._watch)
        self._rules, self._tracker = Rules(settings), Tracker(settings.alerts)
        self._is_judge = self._is_publishing = False
        self._judged_at = 0.0
        for board in boards:
            wiring.repeat(f"alerts.{board}", self._interval, partial(self._exchange, board))
        for ask in (inquiry.ask_log, inquiry.ask_store, inquiry.ask_redis):
            wiring.repeat(f"alerts.{ask.__name__}", self._interval, partial(self._if_judge, ask))
        self._couriers = {name: AlertNotifier(name, settings) for name in settings.alerts.receivers}
        for name, courier in self._couriers.items():
            wiring.stack.callback(courier.close)
            wiring.repeat(f"alerts.tell.{name}", self._interval / 5, partial(self._tell, courier))

    async def run(self) -> None:
        await super().run()
        self._council.candidacy = replace(self._council.candidacy, at=time.time(), since=None)
        await self._publish()  # So that a successor need not wait for it to be missed.

    def collect(self) -> Iterator[Metric]:
        if self._is_judge:
            facts = self._inquiry.facts
            yield from gauges.of_judge(self._settings, facts, self.incidents, self._judged_at)

    async def _judge(self) -> None:
        now = time.time()
        was_judge, self._is_judge = self._is_judge, self._council.stand(now)
        if self._is_judge != was_judge:
            logger.info("the judge of alerts changed", extra={"is_this_process": self._is_judge})
        if not self._is_judge:
            self._inquiry.forget()
            for courier in self._couriers.values():
                courier.reading = None
            self._tracker = Tracker(self._settings.alerts)
            return
        facts, before = self._inquiry.facts, _open_ids(self.incidents)
        facts.reports = [self._watch.report, *self._council.reports(now)]
        facts.is_cut_off = self._council.is_cut_off
        facts.of_receivers = [each.reading for each in self._couriers.values() if each.reading]
        facts.open_subjects = [each.subject for each in self.incidents if each.id in before]
        self.incidents = self._tracker.advance(self.incidents, self._rules.read(facts, now), now)
        self._judged_at = now
        if changed := before ^ _open_ids(self.incidents):
            for incident in self.incidents:
                if incident.id in changed:
                    self._log(incident)
            await self._publish()

    async def _if_judge(self, ask: Callable[[], Awaitable[None]]) -> None:
        if self._is_judge:
            await ask()

    async def _exchange(self, name: str) -> None:
        board = self._watch.boards[name]
        try:
            await board.post(self._council.candidacy)
            entries = await board.read()
            posted = incidents_in(entries)
            self.incidents = merge(self.incidents, posted)
            # A mere candidate could overwrite news that it has not read yet.
            if self._is_judge and self.incidents != posted:
                await board.post(Ledger(self.incidents))
        except OUTAGES:
            self._council.hear(name, None)
        else:
            self._council.hear(name, entries)

    async def _publish(self) -> None:
        """Receivers wait for this, or a crash could leave one an alert that nobody will close."""
        self._is_publishing = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIME_TO_PUBLISH):
                await asyncio.gather(*map(self._exchange, self._watch.boards))
        self._is_publishing = False

    async def _tell(self, courier: AlertNotifier) -> None:
        while self._may_tell() and (owed := owed_to(courier.name, self.incidents)):
            if not await courier.carry(owed[0]):
                return
            self.incidents = merge(self.incidents, [owed[0].told_to(courier.name)])
            await self._publish()
        if self._may_tell():
            await courier.try_again(self.incidents)

    def _may_tell(self) -> bool:
        is_current = time.time() - self._judged_at < 2 * self._interval + _TIME_TO_PUBLISH
        return self._is_judge and is_current and not self._is_publishing

    def _log(self, incident: Incident) -> None:
        fields = {"alert": incident.id, "subject": incident.subject, "title": incident.title}
        if incident.closed_at:
            logger.info("an alert closed", extra=fields)
        else:
            runbook = incident.runbook(self._settings.alerts)
            logger.error(
                "an alert opened", extra=fields | {"details": incident.details, "runbook": runbook}
            )


def _open_ids(incidents: list[Incident]) -> set[str]:
    return {incident.id for incident in incidents if incident.closed_at is None}
