"""The alerts role: evaluates the rules and notifies the receivers, while it is the leader."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace
from prometheus_client.core import Metric

from pabal.alerts import gauges
from pabal.alerts.cluster_metrics import ClusterMetrics
from pabal.alerts.incidents import Incident, IncidentTracker, merge, pending_for
from pabal.alerts.leader_election import LeaderElection
from pabal.alerts.notifier import AlertNotifier
from pabal.alerts.reporter import reporter_of
from pabal.alerts.rules import AlertRules
from pabal.alerts.shared_state import OUTAGES, IncidentList, incidents_in
from pabal.framework.backlog import stages_of
from pabal.framework.reloading import Reloader
from pabal.framework.wiring import Wiring
from pabal.infra.periodic import PeriodicTask

logger = logging.getLogger(__name__)

_TIME_TO_PUBLISH = 1.0


async def add_alerts(wiring: Wiring) -> None:
    wiring.parts["alerts"] = Evaluator(wiring)


class Evaluator(PeriodicTask):
    """Stands for leader each round and, if elected, opens and closes incidents.

    A round never waits for a back end or a receiver, as each has its own periodic task.
    Notifications are sent at least once: after a crash, the next leader may repeat the last one.
    """

    def __init__(self, wiring: Wiring) -> None:
        self._settings = settings = wiring.settings
        super().__init__("alerts", settings.alerts.interval, self._evaluate)
        self.incidents: list[Incident] = []
        """Kept current by every candidate, which may have to take over without the shared state."""
        self._reporter = reporter_of(wiring)
        process, copies = self._reporter.report.process, list(self._reporter.copies)
        self._election = LeaderElection(process, copies, settings.alerts)
        self._cluster_metrics = cluster_metrics = ClusterMetrics(wiring, self._reporter)
        stage_lanes = {name: stage.lane for name, stage in stages_of(settings).items()}
        self._rules = AlertRules(settings, stage_lanes, wiring.topics.send)
        self._tracker = IncidentTracker(settings.alerts)
        self._is_leader = self._is_publishing = False
        self._evaluated_at = 0.0
        for copy in copies:
            wiring.repeat(f"alerts.{copy}", self._interval, partial(self._synchronise, copy))
        for measure in (
            cluster_metrics.read_log,
            cluster_metrics.read_database,
            cluster_metrics.read_redis,
        ):
            wiring.repeat(
                f"alerts.{measure.__name__}", self._interval, partial(self._if_leader, measure)
            )
        self._notifiers = {
            name: AlertNotifier(name, settings) for name in settings.alerts.receivers
        }
        for name, notifier in self._notifiers.items():
            wiring.stack.callback(notifier.close)
            wiring.shared(Reloader).on_change(f"alerts.receivers.{name}", notifier.use)
            wiring.repeat(
                f"alerts.notify.{name}", self._interval / 5, partial(self._notify, notifier)
            )

    async def run(self) -> None:
        await super().run()
        self._election.candidacy = replace(self._election.candidacy, at=time.time(), since=None)
        await self._publish()  # Resign, so that a successor need not wait for a timeout.

    def collect(self) -> Iterator[Metric]:
        if self._is_leader:
            facts = self._cluster_metrics.facts
            yield from gauges.leader_gauges(
                self._settings, facts, self.incidents, self._evaluated_at
            )

    async def _evaluate(self) -> None:
        now = time.time()
        was_leader, self._is_leader = self._is_leader, self._election.renew(now)
        if self._is_leader != was_leader:
            logger.info("the alert leader changed", extra={"is_this_process": self._is_leader})
        if not self._is_leader:
            self._cluster_metrics.forget()
            for notifier in self._notifiers.values():
                notifier.reading = None
            self._tracker = IncidentTracker(self._settings.alerts)
            return
        facts, before = self._cluster_metrics.facts, _open_ids(self.incidents)
        facts.reports = [self._reporter.report, *self._election.reports(now)]
        facts.is_cut_off = self._election.is_cut_off
        facts.of_receivers = [each.reading for each in self._notifiers.values() if each.reading]
        facts.open_subjects = [each.subject for each in self.incidents if each.id in before]
        self.incidents = self._tracker.advance(self.incidents, self._rules.read(facts, now), now)
        self._evaluated_at = now
        if changed := before ^ _open_ids(self.incidents):
            for incident in self.incidents:
                if incident.id in changed:
                    self._log(incident)
            await self._publish()

    async def _if_leader(self, measure: Callable[[], Awaitable[None]]) -> None:
        if self._is_leader:
            await measure()

    async def _synchronise(self, name: str) -> None:
        """Post this candidacy to one copy of the shared state, and merge incidents with it."""
        copy = self._reporter.copies[name]
        try:
            await copy.post(self._election.candidacy)
            entries = await copy.read()
            posted = incidents_in(entries)
            self.incidents = merge(self.incidents, posted)
            # Only the leader writes: a candidate could overwrite changes that it has not read.
            if self._is_leader and self.incidents != posted:
                await copy.post(IncidentList(self.incidents))
        except OUTAGES:
            self._election.record_read(name, None)
        else:
            self._election.record_read(name, entries)

    async def _publish(self) -> None:
        """Write the incidents to every copy of the shared state, giving up after a second.

        Notifications wait for this, or a crash could leave a receiver an alert that nobody will
        close.
        """
        self._is_publishing = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIME_TO_PUBLISH):
                await asyncio.gather(*map(self._synchronise, self._reporter.copies))
        self._is_publishing = False

    async def _notify(self, notifier: AlertNotifier) -> None:
        while self._may_notify() and (pending := pending_for(notifier.name, self.incidents)):
            if not await notifier.send(pending[0]):
                return
            self.incidents = merge(self.incidents, [pending[0].mark_sent(notifier.name)])
            await self._publish()
        if self._may_notify():
            await notifier.probe(self.incidents)

    def _may_notify(self) -> bool:
        is_current = time.time() - self._evaluated_at < 2 * self._interval + _TIME_TO_PUBLISH
        return self._is_leader and is_current and not self._is_publishing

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
