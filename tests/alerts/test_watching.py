"""What a process measures, how it is shared, and which process is the leader."""

import time
from dataclasses import replace

import pytest
from prometheus_client import Counter

from pabal.alerts.leader_election import LeaderElection
from pabal.alerts.local_metrics import StallDetector, TrafficSampler, held_partitions
from pabal.alerts.reports import Count, ProcessReport
from pabal.alerts.shared_state import Candidacy, RedisAlertStore, SharedAlertState
from pabal.consumer.snapshot import PartitionSnapshot, Snapshot
from pabal.domain.events import Status
from pabal.domain.outcomes import Verdict
from pabal.holds.rules import Hold, Selector
from pabal.infra import metrics
from pabal.infra.state.interface import StateUnavailable
from pabal.settings.alerts import AlertSettings
from tests.support.events import make_event
from tests.support.services import redis_server
from tests.support.store import Store

DEFAULTS = AlertSettings()


def test_a_recipients_own_fault_does_not_count(unique_name):
    traffic = TrafficSampler(DEFAULTS)
    for verdict in Verdict:
        metrics.ATTEMPTS.labels("bulk", unique_name, verdict).inc(10)
    metrics.RECIPIENT_FAULTS.labels("bulk", unique_name).inc(15)
    call = {"provider": unique_name, "verdict": Verdict.RETRY, "code": "E503", "duration_ms": 1}
    metrics.count_calls([make_event("m", 1, 0, Status.RETRYING, False, **call)])
    for result in ("delivered", "undelivered", "unreachable", "opted_out", "rejected"):
        metrics.RECEIPTS.labels(unique_name, "kt", result).inc(7)
    traffic.observe(100)
    assert traffic.calls == [Count(100, unique_name, "bulk", 10, 25, 10, "E503")]
    assert traffic.rejections == [Count(100, unique_name, "bulk", 10, 45, 0, "E503")]
    assert traffic.receipts == [Count(100, unique_name, "kt", 7, 7)]
    traffic.observe(100 + DEFAULTS.window)
    assert traffic.calls == traffic.receipts == []


def test_counters_are_read_by_the_names_of_their_labels(monkeypatch):
    attempts = Counter("attempts", "", ["outcome", "region", "provider", "lane"], registry=None)
    monkeypatch.setattr(metrics, "ATTEMPTS", attempts)
    traffic = TrafficSampler(DEFAULTS)
    for region in ("kr", "jp"):
        attempts.labels(outcome="sent", region=region, provider="fcm", lane="bulk").inc(3)
    traffic.observe(100)
    assert traffic.calls == [Count(100, "fcm", "bulk", 6, 0)]


def test_mass_refusals_at_the_call_or_by_receipt_are_reported_for_a_minute(unique_name):
    traffic = TrafficSampler(DEFAULTS)
    metrics.MASS_REFUSALS.labels(unique_name, "lgu").inc(3)
    for carrier, delivered in (("kt", 2), ("skt", 60)):
        metrics.RECEIPTS.labels(unique_name, carrier, "unreachable").inc(60)
        metrics.RECEIPTS.labels(unique_name, carrier, "delivered").inc(delivered)
    for now, audiences in ((100, {"kt", "lgu"}), (155, {"kt", "lgu"}), (160, set())):
        traffic.observe(now)
        assert {count.group for count in traffic.refusals} == audiences


def test_a_report_stays_small_under_steady_traffic(unique_name):
    traffic = TrafficSampler(DEFAULTS)
    for now in range(0, 500, 5):
        metrics.ATTEMPTS.labels("bulk", unique_name, "sent").inc(1000)
        traffic.observe(now)
    assert [count.at for count in traffic.calls] == [495, 490]


IDLE = PartitionSnapshot("t", 0, 5, 5, 0, 0, 0, 0, 7, 0.0, None, 1)


@pytest.mark.parametrize(
    ("partition", "stage", "is_stalled"),
    [
        ({"in_flight": 1}, {"completed": 9}, True),
        ({"in_flight": 1, "blocking_offset": 8}, {}, False),
        ({"retrying": 1}, {"failures": 3}, True),
        ({"retrying": 1}, {}, False),
        ({}, {"completed": 9}, False),
        ({}, {}, True),
        ({"lag": 0, "buffered": 0}, {}, False),
    ],
)
def test_a_partition_that_waits_its_time_or_its_turn_has_not_stalled(partition, stage, is_stalled):
    stalls = StallDetector()
    stalls.observe({"s": Snapshot("g", True, False, 1, partitions=(IDLE,))}, 100)
    later = Snapshot("g", True, False, 1, partitions=(replace(IDLE, **partition),), **stage)
    assert [stall.seconds for stall in stalls.observe({"s": later}, 130)] == [30] * is_stalled


@pytest.mark.parametrize(
    ("partition", "lane", "is_held"),
    [
        ({}, None, True),
        ({}, "realtime", True),
        ({}, "bulk", False),
        ({"retrying": 0}, None, False),
        ({"lag": 6}, None, False),
        ({"in_flight": 1}, None, False),
    ],
)
def test_a_hold_excuses_a_partition_only_while_other_keys_flow(partition, lane, is_held):
    waiting = replace(IDLE, **{"retrying": 1} | partition)
    stages = {"send.realtime": Snapshot("g", True, False, 1, partitions=(waiting,))}
    holds = [Hold("h", Selector(caller="shop", lane=lane), None, "me", 0)]
    assert held_partitions(stages, holds) == [("t", 0)] * is_held


def leaders(elections, start, stop):
    """Return the leader of each round, when only these candidates post and read."""
    rounds = []
    for now in range(start, stop, 5):
        rounds.append("".join(c.candidacy.process for c in elections if c.renew(now)))
        for election in elections:
            election.record_read("redis", [each.candidacy for each in elections])
    return rounds


def test_there_is_one_leader_through_a_start_a_freeze_and_a_return():
    a, b = (LeaderElection(name, ["redis"], DEFAULTS) for name in "ab")
    assert leaders([a, b], 100, 125) == ["", "", "", "a", "a"]
    assert leaders([b], 125, 150) == ["", "", "", "b", "b"]
    assert set(leaders([a, b], 150, 200)) == {"b"}


def test_with_no_shared_state_a_candidate_takes_over_and_knows_that_it_is_cut_off():
    a, b = (LeaderElection(name, ["redis"], DEFAULTS) for name in "ab")
    leaders([a, b], 100, 125)
    b.record_read("redis", None)
    assert [now for now in range(125, 160, 5) if b.renew(now)] == [155]
    assert b.is_cut_off


@pytest.fixture(params=["redis", "postgres", "sqlite"])
async def store(request, tmp_path):
    if request.param == "redis":
        opened = RedisAlertStore(request.getfixturevalue("redis_url"), "test")
        yield opened
    else:
        is_embedded = request.param == "sqlite"
        url = None if is_embedded else request.getfixturevalue("postgres_url")
        opened = Store.embedded(tmp_path / "store.db") if is_embedded else Store(url)
        await opened.migrate()
        yield opened.alerts
    await opened.close()


async def test_the_shared_state_keeps_each_processs_latest_and_skips_the_old_and_the_foreign(store):
    copy = SharedAlertState(store)
    latest = [ProcessReport("p", 2, {"redis": "줄 하나\n줄 둘"}), Candidacy("p", 2, 1)]
    for entry in (ProcessReport("p", 1), *latest):
        await copy.post(entry)
    await store.post("gone", '{"type": "report", "process": "q", "at": 1}', time.time() - 5)
    await store.post("newer", '{"type": "unheard-of"}', time.time() + 60)
    assert sorted(await copy.read(), key=repr) == sorted(latest, key=repr)


async def test_every_node_of_a_cluster_is_asked_and_a_full_one_counts_as_unavailable():
    with redis_server(cluster=True) as cluster:
        store = RedisAlertStore(cluster.url, "test")
        try:
            await SharedAlertState(store).post(ProcessReport("p", 1))
            assert list((await store.evictions()).values()) == [0, 0, 0]
            for node in cluster.nodes:
                await store.check_writable()
                node.call("CONFIG", "SET", "maxmemory", "1")
                with pytest.raises(StateUnavailable, match="maxmemory"):
                    await store.check_writable()
                node.call("CONFIG", "SET", "maxmemory", "0")
            for node in cluster.nodes:
                node.call("CONFIG", "SET", "maxmemory", "1")
            with pytest.raises(StateUnavailable, match="maxmemory"):
                await SharedAlertState(store).post(ProcessReport("p", 2))
            assert await SharedAlertState(store).read() == [ProcessReport("p", 1)]
            for node in cluster.nodes:
                node.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
            assert sorted((await store.evictions()).values()) == [0, 0, 1]
        finally:
            await store.close()
