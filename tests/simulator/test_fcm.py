import json
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given
from hypothesis import strategies as st

from pabal.simulator.credentials import PROJECT_NUMBER
from pabal.simulator.fcm import FcmRules
from pabal.simulator.vendor import ConnectionState
from tests.simulator.peer import fcm_request, token_request


class Sender:
    def __init__(self, credentials):
        self.fcm = FcmRules(credentials)
        self.key = credentials.service_account_key
        self.access_token = self.exchange()["access_token"]

    def exchange(self, key=None, **changes):
        request = token_request(key or self.key, **changes)
        return json.loads(self.fcm.exchange_token(request, time.time(), 3599).body)

    def ask(self, request, later=0):
        return self.fcm.read(request, ConnectionState(), time.time() + later).response

    def send(self, later=0, **message):
        return self.ask(fcm_request(self.access_token, **message), later)


@pytest.fixture(scope="module")
def sender(credentials):
    return Sender(credentials)


def details(response):
    """The FCM error code and the field at fault."""
    entries = json.loads(response.body)["error"].get("details", [])
    merged = {key: value for entry in entries for key, value in entry.items()}
    return merged.get("errorCode"), merged.get("fieldViolations", [{}])[0].get("field")


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"grant_type": "password"}, "unsupported_grant_type"),
        ({"iss": "other@example.com"}, "invalid_grant"),
        ({"aud": "https://example.com/token"}, "invalid_grant"),
        ({"scope": "email"}, "invalid_scope"),
        ({"iat": 1000, "exp": 4600}, "invalid_grant"),
        ({"iat": 2**32, "exp": 2**32 + 3600}, "invalid_grant"),
        ({"exp": 2**32}, "invalid_grant"),
        ({"exp": None}, "invalid_grant"),
    ],
)
def test_an_assertion_with_a_wrong_claim_is_refused(sender, changes, error):
    assert sender.exchange(**changes)["error"] == error


def test_an_assertion_signed_by_another_key_is_refused(sender):
    refusal = sender.exchange(rsa.generate_private_key(65537, 2048))
    assert refusal == {"error": "invalid_grant", "error_description": "Invalid JWT Signature."}


def test_an_access_token_lasts_an_hour_and_outlives_a_restart(sender, credentials):
    assert sender.send(later=3000).status == 200
    assert sender.send(later=3600).status == 401
    assert Sender(credentials).ask(fcm_request(sender.access_token)).status == 200


def test_an_altered_access_token_is_refused(sender):
    response = sender.ask(fcm_request(sender.access_token.replace("_3599_", "_9999_")))
    assert (response.status, details(response)) == (401, (None, None))


def test_the_project_is_named_by_id_or_number(sender):
    assert sender.send(project=PROJECT_NUMBER).status == 200
    assert sender.send(project="another").status == 403
    assert sender.send(project="a/b").status == 404


@pytest.mark.parametrize(
    "message",
    [
        {"android": {"collapse_key": "k", "priority": "high", "ttl": "0s"}},
        {"android": {"collapseKey": "k", "priority": "HIGH", "ttl": "2419200.5s"}},
        {"token": None, "fid": "installation"},
        {"data": {"k": "한" * 1365}},
        {"apns": {"headers": {"apns-priority": "5"}, "payload": {"aps": {"badge": 1}}}},
    ],
)
def test_a_valid_message_gets_a_name(sender, message):
    name = json.loads(sender.send(**message).body)["name"]
    assert name.startswith("projects/pabal-simulator/messages/")


@pytest.mark.parametrize(
    ("message", "code", "field"),
    [
        ({"colour": "red"}, None, "message"),
        ({"android": {"notification": {"tags": "t"}}}, None, "message.android.notification"),
        ({"android": {"collapseKey": "a", "collapse_key": "b"}}, None, "message.android"),
        ({"data": {"a": "1", "b": 2}}, None, "message.data[1].value"),
        ({"android": {"ttl": 60}}, None, "message.android.ttl"),
        ({"android": {"priority": "urgent"}}, None, "message.android.priority"),
        ({"android": {"ttl": "-1s"}}, "INVALID_ARGUMENT", "message.android.ttl"),
        ({"android": {"ttl": "2419201s"}}, "INVALID_ARGUMENT", "message.android.ttl"),
        ({"android": {}, "androidV2": {}}, "INVALID_ARGUMENT", "message.android_v2"),
        ({"data": {"from": "me"}}, "INVALID_ARGUMENT", "message.data"),
        ({"android": {"data": {"google.x": "1"}}}, "INVALID_ARGUMENT", "message.data"),
        ({"data": {"kk": "한" * 1365}}, "INVALID_ARGUMENT", "message"),
        ({"token": None, "topic": "t", "data": {"k": "x" * 2048}}, "INVALID_ARGUMENT", "message"),
        ({"token": None}, "INVALID_ARGUMENT", "message"),
        ({"topic": "news"}, "INVALID_ARGUMENT", "message"),
        ({"token": "two words"}, "INVALID_ARGUMENT", "message.token"),
    ],
)
def test_an_invalid_message_is_a_400_that_names_the_field(sender, message, code, field):
    response = sender.send(**message)
    assert (response.status, details(response)) == (400, (code, field))


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b'{"message": 1}', b'"\xff"', b"[" * 100_000], ids=len
)
def test_a_body_that_is_no_message_is_a_400(sender, body):
    request = fcm_request(sender.access_token)
    request.body = body
    assert sender.ask(request).status == 400


NAMES = st.sampled_from(
    ["token", "topic", "data", "notification", "android", "apns", "ttl", "body"]
)
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 1.5, "", "5s", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(NAMES, VALUES, max_size=3))
def test_any_shape_of_message_gets_an_answer(sender, message):
    assert sender.send(**message).status in (200, 400)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"TTL": "2419200", "Urgency": "very-low", "Topic": "a" * 32}, 200),
        ({"TTL": "2419201"}, 400),
        ({"TTL": "600s"}, 400),
        ({"Urgency": "urgent"}, 400),
        ({"Topic": "a" * 33}, 400),
        ({"topic": "order 17"}, 400),
    ],
)
def test_webpush_headers_follow_rfc_8030(sender, headers, status):
    assert sender.send(token="t", webpush={"headers": headers}).status == status
