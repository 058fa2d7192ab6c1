"""From facts to incidents, on a made-up clock."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from pabal.alerts.incidents import KEEP_CLOSED, Incident, IncidentTracker, merge, pending_for
from pabal.alerts.reports import Count, OpenBreaker, ProcessReport, Stall
from pabal.alerts.rules import AlertRules, Facts
from pabal.consumer.inspection import GroupLag, PartitionLag
from pabal.delivery.routing.receipt_breaker import CarrierPath, ReceiptBreakerState
from pabal.domain.weights import Weights
from pabal.framework.backlog import stages_of
from pabal.framework.topics import Topics
from pabal.settings import load_settings

SOLAPI = """
[providers.{}]
type = "solapi"
api_key = "key"
api_secret = "secret"
sender = "0215881234"
"""
SMS = "pabal.send.realtime.sms"


class World:
    """One process with every stage and default settings, until a test says otherwise."""

    def __init__(self, settings):
        self.settings = settings
        self.now = 1000.0
        self.incidents = []
        self.restart()

    def restart(self):
        lanes = {name: stage.lane for name, stage in stages_of(self.settings).items()}
        self.rules = AlertRules(self.settings, lanes, Topics(self.settings.topics.prefix).send)
        self.tracker = IncidentTracker(self.settings.alerts)

    def run(self, seconds, calls=None, receipts=(), late=None, report=None, rejections=0, **facts):
        """`calls` are each round's good, bad and refused; `late` a stage, a topic and an age."""
        stages = stages_of(self.settings)
        rejected = calls[0] if calls else 0, rejections
        for _ in range(seconds // 5):
            self.now += 5
            lags = {name: GroupLag(name, ()) for name in stages}
            if late:
                stage, topic, age = late
                lags[stage] = GroupLag(stage, (PartitionLag(topic, 0, 0, 9, 9, 9, (), 0, age, ()),))
            seen = {
                "providers": ["solapi"],
                "stages": list(stages),
                "calls": [Count(self.now, "solapi", "realtime", *calls)] if calls else [],
                "rejections": [Count(self.now, "solapi", "realtime", *rejected)],
                "receipts": [Count(self.now, "solapi", *each) for each in receipts],
            }
            known = {
                "lags": lags,
                "receipt_breakers": {},
                "dead_letters": 0,
                "evictions": 0,
            } | facts
            known = {"overdue": {"realtime": 0}, "weights": {}} | known
            reports = [ProcessReport("p", self.now, **seen | (report or {}))]
            readings = self.rules.read(Facts(reports, open_subjects=self.open, **known), self.now)
            self.incidents = self.tracker.advance(self.incidents, readings, self.now)
        return self.open

    @property
    def open(self):
        return {each.subject: each.condition for each in self.incidents if not each.closed_at}


@pytest.fixture
def world(tmp_path):
    (tmp_path / "pabal.toml").write_text(SOLAPI.format("solapi"))
    return World(load_settings(tmp_path / "pabal.toml", {}))


def stalled(stage, topic, seconds=200):
    return {"stalls": [Stall(stage, topic, 0, seconds)]}


BREAKER = {"breakers": [OpenBreaker("solapi", "realtime", "sms")]}
KT_REFUSED = {"refusals": [Count(0, "solapi", "kt", 0, 30)]}
DISTRUST = {CarrierPath("sms", "solapi", "kt"): ReceiptBreakerState(False, 0)}
HEALTHY = {"calls": (50, 0), "receipts": [("kt", 50, 0)]}
NO_HISTORY = {"late": ("history", "pabal.events", 1), "report": {"stages": []}}
FAULTS = [
    ("kafka", "kafka-away", {"report": {"outages": {"kafka": "no brokers"}}, "lags": None}),
    ("redis", "redis-away", {"report": {"outages": {"redis": "refused"}}, "evictions": None}),
    (
        "database",
        "database-away",
        {"report": {"outages": {"database": "refused"}}, "receipt_breakers": None},
    ),
    ("disk", "disk-failing", {"report": {"outages": {"disk": "full"}}}),
    ("redis", "redis-evicting", {"evictions": 1}),
    ("vendor:solapi", "credentials-refused", {"calls": (0, 1, 1)}),
    ("vendor:solapi", "breaker-open", {"calls": (100, 5), "report": BREAKER}),
    ("vendor:solapi", "calls-failing", {"calls": (70, 30)}),
    ("vendor:solapi", "everything-rejected", {"rejections": 50}),
    ("vendor:solapi", "everything-rejected", {"calls": (70, 0), "report": KT_REFUSED}),
    ("vendor:solapi", "receipts-failing", {"receipts": [("skt", 900, 0), ("kt", 20, 10)]}),
    ("vendor:solapi", "receipts-failing", {"receipt_breakers": DISTRUST}),
    ("stages", "stage-silent", NO_HISTORY),
    ("stages", "partition-stalled", {"report": stalled("history", "pabal.events")}),
    ("lane:realtime", "partition-stalled", {"report": stalled("send.realtime", SMS)}),
    ("lane:realtime", "lane-late", {"late": ("send.realtime", SMS, 61)}),
    ("lane:realtime", "messages-overdue", {"overdue": {"realtime": 61}}),
    ("history", "history-behind", {"late": ("history", "pabal.events", 301)}),
    ("dead-letters", "dead-letters-growing", {"dead_letters": 100}),
]


@pytest.mark.parametrize(("subject", "condition", "fault"), FAULTS)
def test_each_fault_opens_its_alert_and_recovery_closes_it(world, subject, condition, fault):
    assert world.run(15, **fault) == {}
    assert world.run(20, **fault) == {subject: condition}
    world.restart()
    assert world.run(60, **fault) == {subject: condition}
    assert world.run(30, **HEALTHY) == {subject: condition}
    assert world.run(5, **HEALTHY) == {}
    assert len(world.incidents) == 1


@pytest.mark.parametrize("stale_list", [{"rejections": 49}, {"rejections": 900, "calls": (1, 0)}])
def test_many_dead_addresses_are_not_the_vendors_fault(world, stale_list):
    assert world.run(60, **stale_list) == {}


@pytest.mark.parametrize(("subject", "condition", "fault"), FAULTS)
def test_a_judge_cut_off_from_the_others_closes_nothing(world, subject, condition, fault):
    world.run(60, **fault)
    assert world.run(600, **HEALTHY, is_cut_off=True) == {subject: condition}


@pytest.mark.parametrize(
    ("fault", "doubt"),
    [
        ({"calls": (0, 50)}, {}),
        ({"calls": (0, 50)}, {"calls": (85, 15)}),
        ({"receipt_breakers": DISTRUST}, {**HEALTHY, "receipt_breakers": None}),
        ({"receipt_breakers": DISTRUST}, {"calls": (50, 0)}),
        ({"late": ("send.realtime", SMS, 61)}, {"lags": None}),
        ({"late": ("send.realtime", SMS, 61)}, {"late": ("send.realtime", SMS, 40)}),
        ({"late": ("send.realtime", SMS, 61)}, {"late": ("send.realtime", SMS, None)}),
        ({"dead_letters": 100}, {"dead_letters": None}),
        ({"dead_letters": 100}, {"dead_letters": 60}),
        ({"evictions": 1}, {"evictions": None}),
        ({"report": stalled("history", "t")}, {"report": stalled("history", "t", 5)}),
    ],
)
def test_what_is_unseen_or_only_half_better_stays_open(world, fault, doubt):
    before = world.run(60, **fault)
    assert len(before) == 1
    assert world.run(600, **doubt) == before


@pytest.mark.parametrize(
    "harmless",
    [
        {"calls": (0, 5)},
        {"calls": (1000, 3, 3)},
        {"calls": (50, 0), "report": BREAKER},
        {"late": ("send.bulk", "pabal.send.bulk.sms", 3000)},
        {"late": ("retry.realtime", "pabal.retry.realtime.30m", 1500)},
        {"report": {"stages": []}},
        {"late": ("send.realtime", SMS, 300), "report": {"held": [(SMS, 0)]}},
        {"report": stalled("history", "pabal.events", 100)},
    ],
)
def test_the_everyday_opens_nothing(world, harmless):
    assert world.run(600, **harmless) == {}


def test_blips_open_nothing(world):
    for _ in range(20):
        world.run(15, calls=(0, 50))
        world.run(5, calls=(50, 0))
    assert world.incidents == []


def test_an_outage_and_all_that_follows_from_it_are_one_incident(world):
    effects = {"late": ("send.realtime", SMS, 300), "dead_letters": 5000}
    world.run(600, calls=(0, 50), report=BREAKER | stalled("send.realtime", SMS), **effects)
    assert world.run(200, calls=(50, 0), **effects) == {}
    world.run(600, calls=(50, 0))
    [incident] = world.incidents
    assert list(incident.findings) == ["breaker-open", "calls-failing"]
    assert list(incident.effects) == ["lane:realtime", "dead-letters"]


def test_a_backlog_that_outlasts_its_cause_gets_its_own_alert(world):
    late = ("send.realtime", SMS, 300)
    world.run(60, calls=(0, 50), late=late)
    assert world.run(400, calls=(50, 0), late=late) == {"lane:realtime": "lane-late"}


def test_a_vendor_explains_only_its_own_topics(world):
    late = ("resolve.realtime", "pabal.resolve.realtime", 300)
    assert list(world.run(60, calls=(0, 50), late=late)) == ["vendor:solapi", "lane:realtime"]


def test_an_idle_vendors_old_alert_hides_no_new_trouble(world):
    world.run(60, calls=(0, 50))
    world.run(100)
    assert "lane:realtime" in world.run(35, late=("send.realtime", SMS, 61))


def test_a_vendor_taken_out_of_the_settings_has_its_alert_closed(world):
    world.run(60, calls=(0, 50))
    assert world.run(35, report={"providers": []}) == {}


def test_a_vendor_at_weight_zero_has_its_alert_closed_and_its_next_outage_told(world):
    world.run(60, calls=(0, 50))
    assert world.run(35, weights={"sms": Weights({"solapi": 0})}) == {}
    assert world.run(20, calls=(0, 50)) == {"vendor:solapi": "calls-failing"}


def incident(subject, opened_at, closed_at=None, told=0):
    name, times = f"{subject}{opened_at}", (opened_at, opened_at)
    return Incident(name, subject, "critical", "", "", *times, {}, {}, {"r": told}, closed_at)


def test_notices_are_owed_in_the_order_of_events():
    incidents = [incident("a", 1, 4), incident("b", 2, 3, told=1), incident("a", 5)]
    heard = []
    while pending := pending_for("r", incidents):
        heard.append((pending[0].event, pending[0].incident.id))
        incidents = merge(incidents, [pending[0].mark_sent("r")])
    assert heard == [("opened", "a1"), ("closed", "b2"), ("closed", "a1"), ("opened", "a5")]
    assert [notification.incident.id for notification in pending_for("newcomer", incidents)] == [
        "a5"
    ]


@st.composite
def copies(draw):
    versions = st.tuples(st.sampled_from("ab"), st.integers(1, 5), st.booleans(), st.integers(0, 2))
    return [
        incident(subject, at, at + 1.5 if is_closed else None, told)
        for subject, at, is_closed, told in draw(st.lists(versions, max_size=6))
    ]


@given(copies(), copies())
def test_copies_merge_alike_in_any_order_and_never_go_back(one, other):
    merged = merge(one, other)
    assert merged == merge(other, one) == merge(merged, merged)
    still_open = [each.subject for each in merged if not each.closed_at]
    assert len(still_open) == len(set(still_open))
    for kept in merged:
        versions = [each for each in one + other if each.id == kept.id]
        assert bool(kept.closed_at) == any(each.closed_at for each in versions)
        assert kept.told["r"] == max(each.told["r"] for each in versions)


def test_only_closed_incidents_are_forgotten():
    oldest = incident("open", 1)
    merged = merge([oldest], [incident("a", at, at + 0.5) for at in range(2, 200)])
    assert (merged[0], len(merged), merged[-1].id) == (oldest, KEEP_CLOSED + 1, "a199")
    assert merge(merged, [replace(oldest, closed_at=300)])[0].closed_at == 300


def test_an_alert_names_the_failing_carrier_and_not_the_unknown_numbers_among_it(world):
    unknown = {CarrierPath("sms", "solapi", "unknown"): ReceiptBreakerState(False, 0)}
    world.run(30, receipt_breakers=DISTRUST | unknown)
    assert world.incidents[0].details == [
        "Carrier kt: sms receipts are failing, refused or missing."
    ]


def test_old_failures_of_unknown_carrier_do_not_outlast_a_recovery(world):
    failed = Count(world.now, "solapi", "unknown", 0, 50)
    assert world.run(30, report={"receipts": [failed]})
    for _ in range(14):
        world.run(5, report={"receipts": [failed, Count(world.now, "solapi", "kt", 50, 0)]})
    assert world.open == {}


def test_a_late_lane_counts_the_messages_in_shared_records(world):
    topic = "pabal.send.bulk.sms"
    shared = {"messages_per_record": [(topic, 0, 250.0)]}
    world.run(60, late=("send.bulk", topic, 90_000), report=shared)
    assert world.incidents[0].details[0].startswith(f"The oldest of 2,250 in {topic}[0]")


def test_an_alert_with_several_findings_gives_the_vendors_code_once(world):
    world.run(120, calls=(0, 50, 0, "InternalError"), report=BREAKER)
    [incident] = world.incidents
    assert len(incident.findings) == 2
    assert " ".join(incident.details).count("InternalError") == 1
