import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.apns import answers as apns
from pabal.providers.fcm import answers as fcm
from pabal.providers.http import Response

SENT, PERMANENT, DEAD = Verdict.SENT, Verdict.PERMANENT, Verdict.DEAD
THROTTLE, RETRY = Verdict.THROTTLE, Verdict.RETRY
ACCOUNT, UNKNOWN = Verdict.ACCOUNT, Verdict.UNKNOWN
NOW = 1_800_000_000


def from_fcm(status, name, code=None, fields=(), headers=()):
    details = []
    if code:
        kind = "type.googleapis.com/google.firebase.fcm.v1.FcmError"
        details.append({"@type": kind, "errorCode": code})
    if fields:
        kind = "type.googleapis.com/google.rpc.BadRequest"
        details.append({"@type": kind, "fieldViolations": [{"field": field} for field in fields]})
    message = "The registration token is not a valid FCM registration token"
    error = {"code": status, "message": message, "status": name, "details": details}
    return fcm.classify(Response(status, json.dumps({"error": error}).encode(), headers), NOW)


def from_apns(status, reason, **more):
    return apns.classify(Response(status, json.dumps({"reason": reason, **more}).encode()), NOW)


@pytest.mark.parametrize(
    ("status", "name", "code", "verdict"),
    [
        (400, "INVALID_ARGUMENT", None, PERMANENT),
        (400, "INVALID_ARGUMENT", "INVALID_ARGUMENT", PERMANENT),
        (404, "NOT_FOUND", "UNREGISTERED", DEAD),
        (404, "NOT_FOUND", None, ACCOUNT),
        (403, "PERMISSION_DENIED", "SENDER_ID_MISMATCH", PERMANENT),
        (403, "PERMISSION_DENIED", None, ACCOUNT),
        (401, "UNAUTHENTICATED", "THIRD_PARTY_AUTH_ERROR", ACCOUNT),
        (401, "UNAUTHENTICATED", "APNS_AUTH_ERROR", ACCOUNT),
        (401, "UNAUTHENTICATED", None, ACCOUNT),
        (429, "RESOURCE_EXHAUSTED", "QUOTA_EXCEEDED", THROTTLE),
        (429, "RESOURCE_EXHAUSTED", None, THROTTLE),
        (503, "UNAVAILABLE", "UNAVAILABLE", RETRY),
        (500, "INTERNAL", "INTERNAL", RETRY),
        (500, "INTERNAL", None, RETRY),
    ],
)
def test_fcms_documented_answers(status, name, code, verdict):
    assert from_fcm(status, name, code) == Outcome(
        verdict,
        code or name,
        retry_after=60 if status == 429 else None,
        doubtful=code == "SENDER_ID_MISMATCH",
    )


def test_fcm_names_what_it_accepted():
    answer = Response(200, b'{"name": "projects/p/messages/1"}')
    assert fcm.classify(answer, NOW) == Outcome(SENT, vendor_id="projects/p/messages/1")


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("seconds", [0, 7])
def test_fcms_retry_after_is_obeyed(status, seconds):
    assert from_fcm(status, "", headers=((b"retry-after", b"%d" % seconds),)).retry_after == seconds


@pytest.mark.parametrize(("subject", "alone"), [("device:abc", True), ("project:1", False)])
def test_one_devices_quota_is_not_the_projects(subject, alone):
    quota = {"@type": "type.googleapis.com/google.rpc.QuotaFailure"}
    error = {"details": [quota | {"violations": [{"subject": subject}]}]}
    outcome = fcm.classify(Response(429, json.dumps({"error": error}).encode()), NOW)
    assert (outcome.verdict, outcome.recipient_only) == (THROTTLE, alone)


@pytest.mark.parametrize(
    ("fields", "verdict"),
    [
        (["message.token"], DEAD),
        (["message.data"], PERMANENT),
        (["message.token", "message.android.ttl"], PERMANENT),
        ([], PERMANENT),
    ],
)
def test_an_invalid_argument_retires_a_token_only_when_it_is_the_field_at_fault(fields, verdict):
    outcome = from_fcm(400, "INVALID_ARGUMENT", "INVALID_ARGUMENT", fields)
    assert outcome == Outcome(verdict, "INVALID_ARGUMENT", doubtful=verdict is DEAD)


@pytest.mark.parametrize(
    ("status", "reasons", "verdict"),
    [
        (400, "BadCollapseId BadExpirationDate BadMessageId BadPriority", PERMANENT),
        (400, "DuplicateHeaders InvalidPushType MissingDeviceToken PayloadEmpty", PERMANENT),
        (400, "BadDeviceToken DeviceTokenNotForTopic", DEAD),
        (400, "BadTopic MissingTopic TopicDisallowed", ACCOUNT),
        (400, "IdleTimeout", RETRY),
        (403, "ExpiredProviderToken UnrelatedKeyIdInToken InvalidProviderToken", ACCOUNT),
        (403, "MissingProviderToken BadEnvironmentKeyIdInToken Forbidden", ACCOUNT),
        (403, "BadCertificate BadCertificateEnvironment", ACCOUNT),
        (404, "BadPath", PERMANENT),
        (405, "MethodNotAllowed", PERMANENT),
        (410, "Unregistered ExpiredToken", DEAD),
        (413, "PayloadTooLarge", PERMANENT),
        (429, "TooManyRequests TooManyProviderTokenUpdates", THROTTLE),
        (500, "InternalServerError", RETRY),
        (503, "ServiceUnavailable Shutdown", RETRY),
    ],
)
def test_apnss_documented_answers(status, reasons, verdict):
    doubtful = verdict is DEAD and status == 400
    for reason in reasons.split():
        alone = reason == "TooManyRequests"
        expected = Outcome(verdict, reason, doubtful=doubtful, recipient_only=alone)
        assert from_apns(status, reason) == expected


@pytest.mark.parametrize(
    ("timestamp", "dead_at"),
    [(1_700_000_000_500, 1_700_000_000.5), (10**18, NOW), (-1, None), ("then", None)],
)
def test_a_410_says_when_the_token_died(timestamp, dead_at):
    outcome = from_apns(410, "Unregistered", timestamp=timestamp)
    assert outcome == Outcome(DEAD, "Unregistered", dead_at=dead_at)


@pytest.mark.parametrize(
    ("status", "verdict"),
    [
        (200, UNKNOWN),
        (302, ACCOUNT),
        (400, PERMANENT),
        (403, ACCOUNT),
        (404, ACCOUNT),
        (408, RETRY),
        (410, ACCOUNT),
        (413, PERMANENT),
        (429, THROTTLE),
        (500, UNKNOWN),
        (502, UNKNOWN),
        (503, RETRY),
        (504, UNKNOWN),
    ],
)
def test_anything_else_goes_by_status_and_is_not_echoed(status, verdict):
    html = Response(status, b"<html>token abc is bad</html>")
    for outcome in (
        fcm.classify(html, NOW),
        apns.classify(html, NOW),
        from_fcm(status, "token abc", "UNSPECIFIED_ERROR"),
        from_apns(status, "token abc"),
    ):
        assert (outcome.verdict, outcome.code) == (verdict, f"http_{status}")


_KEYS = st.sampled_from(["error", "details", "status", "errorCode", "reason", "timestamp"])
_JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(_KEYS, inner),
    max_leaves=6,
)


@given(
    status=st.integers(200, 599),
    body=st.binary() | _JSON.map(lambda value: json.dumps(value).encode()),
    retry_after=st.binary(),
)
def test_junk_never_counts_as_sent_or_retires_a_token(status, body, retry_after):
    for vendor in (fcm, apns):
        outcome = vendor.classify(Response(status, body, ((b"retry-after", retry_after),)), NOW)
        assert outcome.verdict not in (SENT, DEAD)
