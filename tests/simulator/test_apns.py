import json
import time
import uuid

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

from pabal.simulator.apns import ApnsRules
from pabal.simulator.credentials import BUNDLE_ID
from pabal.simulator.messages import HttpRequest
from pabal.simulator.vendor import ConnectionState
from tests.simulator.peer import DEVICE, apns_request, provider_token

OK = (200, None)


@pytest.fixture
def apns(credentials):
    return ApnsRules(credentials)


@pytest.fixture
def ask(apns):
    """Sends on one connection, and gives the status and the body's reason."""
    session = ConnectionState()

    def ask(request, later=0):
        response = apns.read(request, session, time.time() + later).response
        return response.status, json.loads(response.body or "{}").get("reason")

    return ask


@pytest.fixture
def bearer(credentials):
    return provider_token(credentials)


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({"apns-topic": None}, "MissingTopic"),
        ({"apns-topic": "com.example.other"}, "TopicDisallowed"),
        ({"apns-push-type": "voip"}, "BadTopic"),
        ({"apns-push-type": "banner"}, "InvalidPushType"),
        ({"apns-priority": "7"}, "BadPriority"),
        ({"apns-priority": "10", "apns-push-type": "background"}, "BadPriority"),
        ({"apns-expiration": "1800000000.5"}, "BadExpirationDate"),
        ({"apns-expiration": "1800000000000"}, "BadExpirationDate"),
        ({"apns-collapse-id": "한" * 22}, "BadCollapseId"),
        ({"apns-id": "12345"}, "BadMessageId"),
    ],
)
def test_a_bad_header_is_a_400(ask, bearer, headers, reason):
    assert ask(apns_request(bearer, headers)) == (400, reason)


@pytest.mark.parametrize(
    ("changes", "answer"),
    [
        ({"method": "GET"}, (405, "MethodNotAllowed")),
        ({"path": f"/2/device/{DEVICE}"}, (404, "BadPath")),
        ({"path": "/3/device/"}, (400, "MissingDeviceToken")),
        ({"path": "/3/device/token-1"}, (400, "BadDeviceToken")),
        ({"path": "/3/device/abc"}, (400, "BadDeviceToken")),
        ({"body": b""}, (400, "PayloadEmpty")),
        ({"body": b"{}".ljust(4096)}, OK),
        ({"body": b"{}".ljust(4097)}, (413, "PayloadTooLarge")),
    ],
)
def test_the_route_and_the_payload_are_checked(ask, bearer, changes, answer):
    assert ask(replace(apns_request(bearer), **changes)) == answer


def test_a_repeated_header_is_refused(ask, bearer):
    valid = apns_request(bearer)
    fields = [*valid.headers.items(), ("apns-topic", BUNDLE_ID)]
    assert ask(HttpRequest.of("POST", valid.path, fields, 1)) == (400, "DuplicateHeaders")


def test_voip_has_its_own_topic_and_size(ask, bearer):
    headers = {"apns-push-type": "voip", "apns-topic": f"{BUNDLE_ID}.voip"}
    assert ask(apns_request(bearer, headers, body=b"{}".ljust(5120))) == OK


@pytest.mark.parametrize(
    "changes",
    [
        {"key": ec.generate_private_key(ec.SECP256R1())},
        {"kid": "OTHERKEY01"},
        {"iss": "OTHERTEAM1"},
        {"age": -3600},
    ],
)
def test_a_wrong_provider_token_is_invalid(ask, credentials, changes):
    request = apns_request(provider_token(credentials, **changes))
    assert ask(request) == (403, "InvalidProviderToken")


def test_a_provider_token_is_needed_and_lasts_an_hour(ask, bearer):
    assert ask(apns_request(None)) == (403, "MissingProviderToken")
    assert ask(apns_request("bearer junk")) == (403, "InvalidProviderToken")
    assert ask(apns_request(bearer), later=3000) == OK
    assert ask(apns_request(bearer), later=3601) == (403, "ExpiredProviderToken")


def test_a_connection_takes_a_new_token_no_sooner_than_twenty_minutes(ask, credentials):
    old, early, timely = (provider_token(credentials, age) for age in (1500, 900, 0))
    assert ask(apns_request(old)) == OK
    assert ask(apns_request(early)) == (429, "TooManyProviderTokenUpdates")
    assert ask(apns_request(timely)) == OK


def test_an_expired_token_may_be_replaced_at_once(apns, ask, credentials, bearer):
    assert ask(apns_request(bearer)) == OK
    apns.expire_credentials(time.time())
    assert ask(apns_request(bearer)) == (403, "ExpiredProviderToken")
    assert ask(apns_request(provider_token(credentials))) == OK


def test_the_id_is_echoed_or_made_up(apns, bearer):
    def answered_id(given):
        request = apns_request(bearer, {"apns-id": given})
        return dict(apns.read(request, ConnectionState(), time.time()).response.headers)["apns-id"]

    given = str(uuid.uuid4())
    assert answered_id(given) == given
    assert uuid.UUID(answered_id(None)) != uuid.UUID(answered_id(None))
