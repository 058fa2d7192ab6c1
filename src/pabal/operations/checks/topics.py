"""Evaluates the replication and retention of Kafka's topics. No I/O."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pabal.operations.findings import Finding, Level, fault, ok, some_of, warning
from pabal.operations.units import span


class TopicFacts(NamedTuple):
    """One topic's replication state and configuration, as Kafka reports them."""

    replicas: int
    """The fewest replicas of any partition."""
    in_sync: int
    """The fewest in-sync replicas of any partition. One with no leader counts as 0."""
    lagging: bool
    config: Mapping[str, str]
    is_config_known: bool = True
    """False, with an empty `config`, if this user may not read it."""

    @property
    def min_in_sync(self) -> int:
        return int(self.config.get("min.insync.replicas", 1))


class _TopicRule(NamedTuple):
    level: Level
    broken: Callable[[TopicFacts], bool]
    detail: str
    fix: str


def _alter(setting: str) -> str:
    return f"kafka-configs.sh --alter --topic TOPIC --add-config {setting}"


def evaluate_topics(
    wanted: Sequence[str], found: Mapping[str, TopicFacts], brokers: int, longest_ttl: int
) -> list[Finding]:
    """Return findings on missing topics, and on the replication and retention of the rest."""
    if missing := [name for name in wanted if name not in found]:
        fix = "Run `pabal migrate`, or have Kafka's operator run what `pabal kafka-setup` prints."
        findings = [fault("kafka.topics", f"missing: {some_of(missing)}", fix)]
    else:
        findings = [ok("kafka.topics", f"all {len(wanted)} are there")]
    if hidden := [name for name, facts in found.items() if not facts.is_config_known]:
        detail = f"retention and min.insync.replicas were not checked: {some_of(hidden)}"
        fix = "Allow DescribeConfigs on them, or compare them with `pabal kafka-setup` yourself."
        findings.append(warning("kafka.configs", detail, fix))
    if found:
        sound = "3 or more replicas" if hidden else "survives a broker"
        findings += _apply("kafka.replication", _replication(brokers), found, sound)
        findings += _apply("kafka.in_sync", _IN_SYNC, found, "every replica is in sync")
    if len(found) > len(hidden):
        covered = f"covers the longest TTL allowed, {span(longest_ttl)}"
        findings += _apply("kafka.retention", _retention(longest_ttl), found, covered)
    return findings


def _apply(
    check: str, rules: list[_TopicRule], topics: Mapping[str, TopicFacts], ok_detail: str
) -> list[Finding]:
    findings = [
        Finding(rule.level, check, f"{rule.detail}: {some_of(names)}", rule.fix)
        for rule in rules
        if (names := [name for name, facts in topics.items() if rule.broken(facts)])
    ]
    return findings or [ok(check, ok_detail)]


def _replication(brokers: int) -> list[_TopicRule]:
    reassign = "give each topic 3 replicas with kafka-reassign-partitions.sh."
    return [
        _TopicRule(
            "fault" if brokers >= 3 else "warning",
            lambda topic: topic.replicas < 3,
            "fewer than 3 replicas, so one broker's loss can lose or stop messages",
            reassign.capitalize() if brokers >= 3 else f"Run three brokers, and {reassign}",
        ),
        _TopicRule(
            "fault",
            lambda topic: topic.is_config_known and topic.replicas >= 3 and topic.min_in_sync < 2,
            "min.insync.replicas is 1, so an accepted message may be on one broker alone",
            _alter("min.insync.replicas=2"),
        ),
        _TopicRule(
            "warning",
            lambda topic: 3 <= topic.replicas <= topic.min_in_sync,
            "min.insync.replicas takes every replica, so restarting a broker stops intake",
            _alter("min.insync.replicas=2"),
        ),
        _TopicRule(
            "fault",
            lambda topic: topic.config.get("unclean.leader.election.enable") == "true",
            "a replica that lacks accepted messages may become leader",
            _alter("unclean.leader.election.enable=false"),
        ),
    ]


_IN_SYNC = [
    _TopicRule(
        "fault",
        lambda topic: topic.in_sync < topic.min_in_sync,
        "fewer replicas in sync than min.insync.replicas",
        "Bring back the brokers that are down. If none is, add replicas or lower that setting.",
    ),
    _TopicRule(
        "warning",
        lambda topic: topic.lagging and topic.in_sync >= topic.min_in_sync,
        "some replicas are behind",
        "Bring back the broker that is down or slow, and restart no other until then.",
    ),
]


def _retention(longest_ttl: int) -> list[_TopicRule]:
    return [
        _TopicRule(
            "fault",
            lambda topic: 0 <= int(topic.config.get("retention.ms", -1)) < longest_ttl * 1000,
            f"shorter than the longest TTL allowed, {span(longest_ttl)}",
            "Run `pabal migrate`, which raises it to topics.retention; or lower that setting."
            " For a request topic, run `pabal ingest add CALLER`. If Pabal may not alter topics, "
            + _alter(f"retention.ms={longest_ttl * 1000}"),
        ),
        _TopicRule(
            "warning",
            lambda topic: int(topic.config.get("retention.bytes", -1)) >= 0,
            "retention.bytes would delete a large backlog unsent",
            _alter("retention.bytes=-1"),
        ),
        _TopicRule(
            "fault",
            lambda topic: "compact" in topic.config.get("cleanup.policy", ""),
            "compaction would delete messages that share an ordering key",
            _alter("cleanup.policy=delete"),
        ),
    ]
