"""A record's identity, and which of a caller's keys stands for its topic."""

import pytest

from pabal.domain import ids
from pabal.domain.messages import InvalidField
from pabal.framework.topics import Topics
from pabal.ingest.overview import RequestTopic
from pabal.ingest.rules import RecordIdentity, check_timestamp, marker_lifetime
from pabal.keys.rules import Limits
from pabal.keys.store import ApiKey, sending_keys
from pabal.operations.checks.request_topics import evaluate_request_topics
from pabal.operations.sizing import Load

NOW, WEEK = 1_800_000_000, 7 * 86_400


def message_ids(identity, recipients, owns_position=True):
    first = identity.first_serial(recipients, owns_position=owns_position)
    return [ids.message_id(NOW * 1000, first + place) for place in range(recipients)]


def test_records_of_one_millisecond_never_share_a_message_id():
    made = [
        message_id
        for topic in ("p.requests.a", "p.requests.b")
        for partition in range(2)
        for offset in range(300)
        for message_id in message_ids(
            RecordIdentity.of(topic, partition, offset, NOW * 1000, b"{}"),
            1000 if offset % 100 == 1 else 1,
        )
    ]
    assert len(set(made)) == len(made)
    assert all(map(ids.is_message_id, made))


def test_a_records_identity_is_the_same_in_every_release():
    identity = RecordIdentity.of("pabal.requests.orders", 2, 300, NOW * 1000, b"{}")
    assert [identity.bucket, *message_ids(identity, 1), *message_ids(identity, 2)] == [
        "r659ad53ea431b01",
        "01a3185c5000659ad53ea431b02c0afb",
        "01a3185c5000784f08ae3c243800098f",
        "01a3185c5000784f08ae3c24380119ae",
    ]


def test_neighbouring_records_share_a_bucket_of_dedup_markers():
    identities = [RecordIdentity.of("t", 0, offset, offset, b"") for offset in range(128)]
    assert len({ids.marker_bucket(message_ids(each, 1)[0]) for each in identities}) == 1


@pytest.mark.parametrize(
    ("timestamp", "code"),
    [
        (-1, "record_too_old"),
        (NOW, "record_too_old"),  # In seconds, by mistake.
        ((NOW - WEEK - 1) * 1000, "record_too_old"),
        ((NOW + 301) * 1000, "record_from_the_future"),
        (2**63 - 1, "record_from_the_future"),
    ],
)
def test_an_implausible_timestamp_is_refused(timestamp, code):
    with pytest.raises(InvalidField) as refusal:
        check_timestamp(timestamp, NOW, WEEK)
    assert refusal.value.code == code


@pytest.mark.parametrize("age", [-300, 0, WEEK])
def test_a_record_is_too_old_by_the_time_its_marker_expires(age):
    check_timestamp((NOW - age) * 1000, NOW, WEEK)
    with pytest.raises(InvalidField):
        check_timestamp((NOW - age) * 1000, NOW + marker_lifetime(WEEK), WEEK)


def test_the_newest_live_real_key_that_may_send_stands_for_a_caller():
    def key(created_at, name="orders", scope="send", **fields):
        return ApiKey(f"k{created_at}", name, frozenset({scope}), b"", created_at, **fields)

    keys = [
        key(2),
        key(1),
        key(3, revoked_at=4),
        key(4, expires_at=NOW),
        key(5, scope="users"),
        key(6, limits=Limits(test=True)),
        key(7, "staging", limits=Limits(test=True)),
        key(8, "gone", revoked_at=9),
    ]
    chosen = {name: each.id for name, each in sending_keys(keys, NOW).items()}
    assert chosen == {"orders": "k2", "staging": "k7"}


def test_only_a_request_topic_has_a_caller():
    names = "p.requests.a.b", "p.requests.", "p.requests", "p.events", "pp.requests.a"
    assert [Topics("p").caller_of(name) for name in names] == ["a.b", None, None, None, None]


def test_the_doctor_names_topics_without_a_key_with_differing_keys_or_with_a_delay():
    fine = RequestTopic("a", "t.a", "k", False, 3, 1.0)
    troubled = [
        RequestTopic("b", "t.b", None, False, 0, None),
        RequestTopic("c", "t.c", "k", True, 0, None),
        RequestTopic("d", "t.d", "k", False, 1, 61.0),
    ]
    assert evaluate_request_topics([]) == []
    assert [finding.level for finding in evaluate_request_topics([fine])] == ["ok"]
    findings = evaluate_request_topics([fine, *troubled])
    assert [finding.detail.rpartition(": ")[2] for finding in findings] == ["t.b", "t.c", "t.d"]


def test_a_plan_counts_the_markers_of_records():
    extra = Load(10, from_topics=0.5).marks - Load(10).marks
    assert extra == pytest.approx(5 * 2 * (WEEK + 600))
