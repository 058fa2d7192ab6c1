import json
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from standardwebhooks import Webhook

from pabal.callbacks.payload import may_change_status, new_secret, payload_for
from pabal.client import BadCallback, MessageStatus, verify_callback
from pabal.domain.events import AcceptedMessage, Status
from pabal.domain.ids import message_id
from pabal.domain.outcomes import Verdict
from pabal.history.timeline import timeline
from tests.support.events import make_event

ID = message_id(1_700_000_000_000, 1)
MESSAGE = AcceptedMessage(
    id=ID,
    caller="orders",
    app="default",
    channel="sms",
    lane="bulk",
    kind="phone",
    to="+821020000000",
    expires_at=9e9,
    reference="주문-1",
)
SECRET = new_secret()


def step(at, status, final, reason=None, delivery=1, **fields):
    return make_event(
        ID, delivery, at, Status(status), final, reason=reason, channel="sms", **fields
    )


SENT = step(2, "sent", False, verdict=Verdict.SENT)
DELIVERED = step(3, "delivered", True, receipt=True)
EXPIRED = step(9, "expired", True, "ttl_elapsed")
STEPS = [
    step(0, "retrying", False, verdict=Verdict.RETRY),
    step(1, "retrying", False, verdict=Verdict.UNKNOWN),
    SENT,
    step(5, "sent", False),
    DELIVERED,
    EXPIRED,
]


def told_of(arrivals):
    acknowledged, status_key = [], None
    for count, arrival in enumerate(arrivals, start=1):
        if may_change_status(arrival) and (
            payload := payload_for(MESSAGE, arrivals[:count], status_key)
        ):
            status_key = payload.status_key
            acknowledged.append(json.loads(payload.body)["data"])
    return acknowledged


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(STEPS), max_size=10))
def test_in_any_order_of_steps_a_receiver_only_moves_forward_and_ends_where_history_does(arrivals):
    statuses = [data["status"] for data in told_of(arrivals)]
    forward = ["expired", "unknown", "sent", "delivered"]
    assert statuses == sorted(set(statuses), key=forward.index)
    last = timeline(MESSAGE, arrivals).status
    assert statuses[-1:] == ([last] if last in forward else [])


def test_replaying_one_device_does_not_make_a_sent_message_less_final():
    first = step(1, "sent", True, siblings=2)
    second = step(2, "failed", True, "out_of_attempts", delivery=2, siblings=2)
    acknowledged = payload_for(MESSAGE, [first, second], None).status_key
    replayed = step(3, "retrying", False, delivery=3, siblings=2)
    assert payload_for(MESSAGE, [first, second, replayed], acknowledged) is None


def test_the_id_follows_from_what_is_said():
    stories = [SENT], [SENT, EXPIRED], [SENT, DELIVERED]
    sent, again, delivered = (payload_for(MESSAGE, steps, None).webhook_id for steps in stories)
    assert sent == again != delivered


def signed(secrets, now=None):
    payload = payload_for(MESSAGE, [DELIVERED], None)
    lines = payload.headers(secrets, now or time.time())
    pairs = (line.decode().split(": ") for line in lines)
    return {name.title(): value for name, value in pairs}, payload.body


def test_either_secret_verifies_with_the_reference_library_and_with_ours():
    other = new_secret()
    headers, body = signed([SECRET, other])
    for secret in (SECRET, other):
        assert Webhook(secret).verify(body, headers) == {
            "type": "message.status",
            "timestamp": "1970-01-01T00:00:03Z",
            "data": {
                "id": ID,
                "status": "delivered",
                "final": True,
                "reason": None,
                "reference": "주문-1",
            },
        }
        expected = MessageStatus(ID, "delivered", True, None, "주문-1")
        assert verify_callback(secret, headers, body) == expected


def test_we_verify_what_the_reference_library_signs():
    headers, body = signed([])
    at = datetime.fromtimestamp(int(headers["Webhook-Timestamp"]), UTC)
    headers["Webhook-Signature"] = Webhook(SECRET).sign(headers["Webhook-Id"], at, body)
    assert verify_callback(SECRET, headers, body).id == ID


@pytest.mark.parametrize("name", ["Webhook-Id", "Webhook-Timestamp", "Webhook-Signature"])
@pytest.mark.parametrize("value", ["", "1", "v1,한글"])
def test_a_changed_header_is_refused(name, value):
    headers, body = signed([SECRET])
    with pytest.raises(BadCallback, match="not signed"):
        verify_callback(SECRET, headers | {name: value}, body)


def test_a_changed_body_another_secret_and_an_old_or_early_callback_are_refused():
    headers, body = signed([SECRET])
    for case in [
        (headers, body + b" "),
        signed([new_secret()]),
        signed([SECRET], time.time() - 400),
        signed([SECRET], time.time() + 400),
    ]:
        with pytest.raises(BadCallback):
            verify_callback(SECRET, *case)
    with pytest.raises(ValueError, match="empty"):
        verify_callback("", headers, body)
