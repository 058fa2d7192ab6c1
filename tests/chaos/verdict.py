"""Holds what the simulators received against every guarantee."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime

from pabal.delivery.send.address_source import FRESH_FOR
from pabal.domain import ids
from tests.chaos.rig import TIME_LIMIT
from tests.chaos.traffic import SHORT_TTL
from tests.support import guarantees as checks
from tests.support.right_recipient import check_right_recipient
from tests.support.shared_texts import check_shared_texts, told_apart

_CONSENT_IS_FRESH_FOR = 1
_QUEUEING = TIME_LIMIT / 2
"""The longest that a request waits for a connection."""


@dataclass(frozen=True)
class Bounds:
    """Times are in seconds."""

    recovery: float = 30
    bystander: float = 5
    """The longest that a message may wait if the fault does not concern it."""
    travel: float = 1
    """From the start of a send to its arrival."""
    settle: float = 2
    """From a vendor's answer to its mark."""
    is_crowded: bool = False
    """The machine may starve any process, which is a freeze or an outage that nobody planned."""


@dataclass
class Verdict:
    messages: int = 0
    statuses: Counter = field(default_factory=Counter)
    repeats: Counter = field(default_factory=Counter)
    recoveries: list = field(default_factory=list)
    alerts: list = field(default_factory=list)
    violations: list = field(default_factory=list)

    @contextmanager
    def noting(self, context=""):
        try:
            yield
        except checks.GuaranteeBroken as broken:
            self.violations.append(f"{context}{broken}")


async def judge(rig, strikes=(), bounds=Bounds()):
    """Call it once traffic has ended and `rig.ledger.wait_final` has returned."""
    received = await asyncio.to_thread(rig.simulators.received)
    submitted, by_id = rig.traffic.submitted, rig.ledger.time_outs
    time_outs = {m.n: by_id[m.id] for m in submitted if m.id in by_id}
    arrivals = checks.arrivals_of(
        received, {m.tokens[0]: m.n for m in submitted if m.kind == "email"}
    )
    verdict = Verdict(len(submitted))
    arrivals = told_apart(submitted, arrivals)
    arrivals = checks.with_time_outs(arrivals, time_outs, settle=bounds.settle)
    _check_recipients(verdict, submitted, arrivals, rig.people.ownerships, bounds)
    submitted = _without_retired(submitted, received, arrivals, bounds.bystander)
    submitted, arrivals = checks.with_fallbacks(submitted, arrivals)
    for strike in strikes:
        submitted = [_unordered_if_excused(m, strike, bounds) for m in submitted]
    alerts, status_of = await rig.alerts(), rig.ledger.status_of
    verdict.alerts = [subject for subject, *_ in alerts]
    verdict.statuses.update((status_of(m.id) or {"status": "missing"})["status"] for m in submitted)
    verdict.violations += rig.fleet.deaths() + _faults_in_logs(rig.fleet.logs())
    _judge_messages(verdict, rig, submitted, arrivals, bounds)
    with verdict.noting():
        _check_no_stale_sends(submitted, arrivals, strikes, bounds)
    for workload in rig.workloads:
        with verdict.noting(f"{type(workload).__name__}: "):
            workload.check(received, arrivals)
    # Those with seconds to live may rightly expire, and the barred need not go.
    due = [
        m
        for m in submitted
        if not (m.barred or m.may_wait) and m.expires_at - ids.accepted_at(m.id) > SHORT_TTL + 1
    ]
    for strike in strikes:
        _judge_strike(verdict, strike, due, arrivals, bounds)
    if not strikes:
        with verdict.noting():
            checks.check_isolation(due, arrivals, within=bounds.recovery)
    with verdict.noting():
        expected = [(s.began, s.ended, s.fault.alerts, s.fault.may_alert) for s in strikes]
        lag = rig.settings.alerts.open_after + 2 * rig.settings.alerts.interval
        checks.check_alerts(alerts, expected, and_no_other=not bounds.is_crowded, lag=lag)
    return verdict


def _check_recipients(verdict, submitted, arrivals, ownerships, bounds):
    """It needs the arrivals' own addresses, so it comes before `with_fallbacks` renames some."""
    with verdict.noting():
        check_shared_texts(submitted, arrivals)
    if user_by_n := {m.n: m.user for m in submitted if m.user}:
        with verdict.noting():
            slack = FRESH_FOR + _QUEUEING + bounds.travel
            check_right_recipient(user_by_n, arrivals, ownerships, slack=slack)


def _judge_messages(verdict, rig, submitted, arrivals, bounds):
    excuses, status_of = rig.excuses, rig.ledger.status_of
    with verdict.noting():
        checks.check_no_loss(submitted, arrivals, status_of)
    with verdict.noting():
        checks.check_order(submitted, arrivals)
    with verdict.noting():
        slack = _CONSENT_IS_FRESH_FOR + _QUEUEING + bounds.travel
        checks.check_consent(submitted, arrivals, rig.people.permissions, slack=slack)
    doubts = {"crashes": excuses.crashes, "cuts": excuses.cuts, "settle": bounds.settle}
    with verdict.noting():
        checks.check_fallbacks(submitted, arrivals, status_of, **doubts)
    with verdict.noting():
        checks.check_statuses(submitted, arrivals, status_of, time.time(), **doubts)
    with verdict.noting():
        verdict.repeats = checks.check_bounded_repeats(
            arrivals,
            never_unchecked={m.n for m in submitted if m.lane != "realtime"},
            never_resent={m.n for m in submitted if m.lane == "ad"},
            distrusted=_distrusted(rig.fleet.logs()),
            settle=bounds.settle,
            **asdict(excuses),
        )


def _check_no_stale_sends(submitted, arrivals, strikes, bounds):
    """A send may be late by as much as its sender's clock is behind."""
    wrong = [strike for strike in strikes if strike.fault.clock_error]
    by_error = defaultdict(list)
    for one in arrivals:
        then = (s for s in wrong if s.began <= one.at <= s.cleared + _QUEUEING + bounds.travel)
        by_error[sum(strike.fault.clock_error for strike in then)].append(one)
    for error, some in by_error.items():
        checks.check_no_stale_sends(
            submitted, some, slack=bounds.travel + error, queueing=_QUEUEING
        )


def _judge_strike(verdict, strike, due, arrivals, bounds):
    fault, context = strike.fault, f"{strike.fault.name}: "
    with verdict.noting(context):
        fault.judge(arrivals)
    with verdict.noting(context):
        verdict.recoveries.append(
            checks.check_recovery(due, arrivals, strike.recovery_began, within=bounds.recovery)
        )
    if fault.demanded_wait:
        with verdict.noting(context):
            during = [one for one in arrivals if strike.began <= one.at <= strike.ended]
            checks.check_demanded_waits(during, fault.demanded_wait)
    if not (fault.repeats or bounds.is_crowded):
        with verdict.noting(context):
            checks.check_no_repeats(arrivals, strike.began, strike.ended)
    meanwhile = [m for m in due if strike.began <= m.accepted_at <= strike.cleared]
    if waiting := [m for m in meanwhile if fault.withholds(m)]:
        with verdict.noting(context):
            checks.check_withheld(waiting, arrivals, until=strike.clearing)
    # An AlimTalk's fallback waits for a receipt, and for the database.
    spared = [m for m in meanwhile if fault.spares(m) and not (m.fallback and m.channel != "push")]
    if not (spared or bounds.is_crowded) and any(map(fault.spares, due)):
        verdict.violations.append(f"{context}intake took nothing that should have gone on")
    if spared:
        with verdict.noting(context):
            unordered = [m for m in spared if m.group is None]  # The rest wait for their key.
            checks.check_isolation(unordered, arrivals, within=bounds.bystander)
    if spared and not fault.rebalances:
        with verdict.noting(context):
            limits = {"longest_pause": bounds.bystander, "rebalances": strike.rebalances}
            checks.check_no_stall(spared, arrivals, **limits)


def _without_retired(submitted, received, arrivals, margin):
    """A user's device may be passed over while its vendor calls it dead."""
    refusals = [push for push in received if push.reason in checks.DEAD_TOKEN]
    if not refusals:
        return submitted
    dead, times = {push.token for push in refusals}, [push.at for push in refusals]
    since, until = min(times) - margin, max(times) + margin
    tried = {(arrival.n, arrival.token) for arrival in arrivals}
    return [
        replace(m, tokens=[t for t in m.tokens if t not in dead or (m.n, t) in tried])
        if m.kind == "user" and since <= m.accepted_at <= until
        else m
        for m in submitted
    ]


def _unordered_if_excused(message, strike, bounds):
    is_then = strike.began - bounds.bystander <= message.accepted_at <= strike.ended
    return replace(message, group=None) if is_then and strike.fault.reorders(message) else message


def _distrusted(lines):
    """The vendor and time of each receipt breaker that opened."""
    return [
        (line["provider"], datetime.fromisoformat(line["timestamp"]).timestamp())
        for line in lines
        if line["event"] == "a vendor's receipts are failing or missing"
    ]


def _faults_in_logs(lines):
    bad = Counter(line["event"] for line in lines if line["level"] in ("raw", "critical"))
    return [f"logged {count} times: {event}" for event, count in bad.most_common(5)]
