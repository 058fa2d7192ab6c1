from dataclasses import replace

from pabal.alerts.caller_load import CallerSampler, merge_loads, percentile
from pabal.alerts.local_metrics import held_partitions
from pabal.alerts.readings import Condition
from pabal.alerts.reports import CallerLoad, ProcessReport
from pabal.alerts.rules import AlertRules, Facts
from pabal.consumer.inspection import GroupLag, PartitionLag
from pabal.consumer.snapshot import Snapshot, TenantSnapshot
from pabal.domain.events import Status
from pabal.framework.backlog import stages_of
from pabal.holds.rules import Hold, Selector
from pabal.infra import metrics
from pabal.settings import load_settings
from tests.alerts.test_watching import IDLE
from tests.support.events import make_event


def sent(caller, waited_ms):
    call = {"provider": "fcm", "duration_ms": 1, "verdict": metrics.Verdict.SENT}
    return make_event("m", 1, 0, Status.SENT, True, caller=caller, waited_ms=waited_ms, **call)


def test_a_callers_backlog_includes_its_campaigns_and_its_latency_is_the_last_minutes(monkeypatch):
    monkeypatch.setattr(metrics, "_callers", set())
    sampler = CallerSampler()
    tenants = {"a": (5, 990_000), "a/campaigns": (70, 900_000), None: (1, None)}
    partition = replace(IDLE, tenants={k: TenantSnapshot(*v) for k, v in tenants.items()})
    stages = {"send.bulk": Snapshot("g", True, False, 1, partitions=(partition,))}
    metrics.count_calls([*[sent("b", 20)] * 98, *[sent("b", 2000)] * 2])
    a, b = sampler.observe(stages, 1000)
    assert a == CallerLoad("a", "bulk", 75, 100, partition="t[0]")
    assert (percentile(b.latencies, 50), percentile(b.latencies, 99)) == (0.025, 2.5)
    assert sampler.observe({}, 1061) == []


def test_callers_beyond_the_limit_share_one_label(monkeypatch):
    monkeypatch.setattr(metrics, "_callers", set())
    monkeypatch.setattr(metrics.CALLER_TIME_TO_VENDOR, "_rows", {})
    metrics.count_calls([sent(f"team {n}", 1) for n in range(10 * metrics.MOST_CALLERS)])
    assert len(metrics.CALLER_TIME_TO_VENDOR.counts()) == metrics.MOST_CALLERS + 1


def test_a_partition_that_has_moved_is_counted_once():
    def report(process, at, backlog, partition):
        return ProcessReport(
            process, at, callers=[CallerLoad("a", "bulk", backlog, 0, [], partition)]
        )

    reports = [
        report("new", 2, 900, "t[0]"),
        report("old", 1, 1000, "t[0]"),
        report("x", 1, 5, "t[1]"),
    ]
    assert merge_loads(reports) == [CallerLoad("a", "bulk", 905)]


def test_a_late_lane_names_who_is_flooding_it(tmp_path):
    (tmp_path / "pabal.toml").touch()
    settings = load_settings(tmp_path / "pabal.toml", {})
    stages = {name: stage.lane for name, stage in stages_of(settings).items()}
    lags = {name: GroupLag(name, ()) for name in stages}
    lags["send.bulk"] = GroupLag("g", (PartitionLag("t", 0, 0, 9, 9, 9, (), 0, 99_999, ()),))
    loads = [("shop", "bulk", 4500), ("login", "bulk", 3), ("sales", "ad", 99_999)]
    reports = [ProcessReport(p, 0, callers=[CallerLoad(*each) for each in loads]) for p in "xy"]
    assert [load.backlog for load in merge_loads(reports)] == [199_998, 9000, 6]
    readings = AlertRules(settings, stages, lambda *_: "t").read(Facts(reports, lags=lags), 0)
    [late] = [r for r in readings if r[:2] == ("lane:bulk", Condition.LANE_LATE)]
    assert late.detail.endswith("Largest backlog in the lane: shop (9,000).")


def test_held_messages_that_were_left_in_the_log_do_not_make_a_lane_late():
    waiting = replace(IDLE, retrying=1, lag=IDLE.buffered + 900, left_behind=900)
    stages = {"send.bulk": Snapshot("g", True, False, 1, partitions=(waiting,))}
    holds = [Hold("h", Selector(caller="shop"), None, "me", 0)]
    assert held_partitions(stages, holds) == [("t", 0)]
