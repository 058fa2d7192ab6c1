"""What the vendors receive, and what intake refuses."""

import copy
import json
import time
from unittest.mock import ANY

import pytest
from msgspec.structs import replace

from pabal.channels.registry import ADDRESS_KINDS
from pabal.domain.messages import Content, InvalidField
from pabal.domain.outcomes import Verdict
from pabal.providers.apns import Apns
from pabal.providers.fcm import Fcm
from pabal.providers.fcm.request import build_body
from pabal.simulator import faults
from tests.providers.deliveries import LONG, delivery

ADAPTERS = {"fcm": Fcm, "apns": Apns}
fcm = pytest.mark.parametrize("kind", ["fcm"])
apns = pytest.mark.parametrize("kind", ["apns"])


@pytest.fixture
def received(provider, simulators, kind):
    async def send(sent):
        content = sent.message.content
        before = copy.deepcopy(content)
        provider.check_content(content)
        assert (await provider.send(sent, LONG)).verdict is Verdict.SENT
        assert content == before
        return simulators.vendors[kind].received[-1]

    return send


def fcm_message(content, ttl=600, **more):
    sent = delivery(content, expires_at=1000 + ttl + 0.9, **more)
    return json.loads(build_body(sent, now=1000))["message"]


def apple_headers(sent, kind, priority):
    expiration = str(int(sent.message.expires_at))
    return {"apns-push-type": kind, "apns-priority": priority, "apns-expiration": expiration}


@fcm
async def test_an_fcm_notification(received):
    sent = delivery(Content("주문", "On the way", {"order": "1"}))
    (message,) = (await received(sent)).payload.values()
    assert 600 - LONG < int(message["android"].pop("ttl").removesuffix("s")) <= 600
    assert 600 - LONG < int(message["webpush"]["headers"].pop("TTL")) <= 600
    assert message == {
        "token": sent.address,
        "webpush": {"headers": {"Urgency": "high"}},
        "notification": {"title": "주문", "body": "On the way"},
        "data": {"order": "1", "pabal_id": sent.message.id},
        "android": {"priority": "high", "notification": {"tag": sent.message.id}},
        "apns": {
            "headers": apple_headers(sent, "alert", "10") | {"apns-collapse-id": sent.message.id}
        },
    }


@pytest.mark.parametrize(("lane", "priority"), [("realtime", "high"), ("bulk", "normal")])
def test_an_fcm_data_message(lane, priority):
    assert fcm_message(Content(data={"sync": "1"}), lane=lane, address="t") == {
        "token": "t",
        "data": {"sync": "1", "pabal_id": ANY},
        "android": {"ttl": "600s", "priority": priority},
        "webpush": {"headers": {"TTL": "600", "Urgency": priority}},
        "apns": {
            "headers": {
                "apns-push-type": "background",
                "apns-priority": "5",
                "apns-expiration": "1600",
            },
            "payload": {"aps": {"content-available": 1}},
        },
    }


@fcm
async def test_any_collapse_key_becomes_a_topic_that_browsers_accept(received):
    async def topic(key):
        push = await received(delivery(Content(body="x", collapse_key=key)))
        return push.payload["message"]["webpush"]["headers"]["Topic"]

    assert await topic("주문 / 17") == await topic("주문 / 17") != await topic("주문 / 18")


def test_a_callers_webpush_headers_win_in_any_spelling():
    overrides = {"webpush": {"headers": {"urgency": "low", "topic": "news"}}}
    message = fcm_message(Content(body="x", collapse_key="k", fcm=overrides))
    assert message["webpush"]["headers"] == {"TTL": "600", "Urgency": "low", "Topic": "news"}


def test_an_event_time_without_seconds_gets_them():
    overrides = {"android": {"notification": {"event_time": "2027-01-04T09:00+09:00"}}}
    shown = fcm_message(Content(body="x", fcm=overrides))["android"]["notification"]
    assert shown["event_time"] == "2027-01-04T09:00:00+09:00"


def test_a_collapse_key_reaches_both_platforms_through_fcm():
    message = fcm_message(Content(body="x", collapse_key="k"))
    assert message["android"]["collapse_key"] == message["android"]["notification"]["tag"] == "k"
    assert message["apns"]["headers"]["apns-collapse-id"] == "k"


def test_a_ttl_is_cut_to_what_fcm_allows():
    assert fcm_message(Content(body="x"), ttl=10**7)["android"]["ttl"] == "2419200s"


@pytest.mark.parametrize(("asked", "given"), [(0, 0), (30, 30), (9000, 600)])
def test_fcm_overrides_shorten_a_life_and_never_lengthen_it(asked, given):
    overrides = {
        "android": {"ttl": f"{asked}s"},
        "apns": {"headers": {"APNS-Expiration": str(1000 + asked)}},
        "webpush": {"headers": {"ttl": str(asked)}},
    }
    message = fcm_message(Content(body="x", fcm=overrides))
    assert message["android"]["ttl"] == f"{given}s"
    assert message["apns"]["headers"]["apns-expiration"] == str(1000 + given)
    assert message["webpush"]["headers"]["TTL"] == str(given)


@fcm
async def test_fcm_overrides_are_merged_in_either_spelling(received):
    overrides = {
        "notification": {"body": "From the override"},
        "data": {"camelKey": "2"},
        "android": {"collapseKey": "theirs", "notification": {"channelId": "orders"}},
        "apns": {"payload": {"aps": {"badge": 2}}},
    }
    sent = delivery(Content(data={"a": "1"}, collapse_key="ours", fcm=overrides))
    message = (await received(sent)).payload["message"]
    assert message["data"] == {"a": "1", "camelKey": "2", "pabal_id": sent.message.id}
    assert message["android"]["collapse_key"] == "theirs"
    assert message["android"]["notification"] == {"tag": "ours", "channel_id": "orders"}
    assert message["apns"] == {
        "headers": apple_headers(sent, "alert", "10") | {"apns-collapse-id": "ours"},
        "payload": {"aps": {"badge": 2}},
    }


@apns
@pytest.mark.parametrize(("lane", "priority"), [("realtime", "10"), ("bulk", "5"), ("ad", "5")])
async def test_an_apns_alert(received, lane, priority):
    sent = delivery(Content("주문", "On the way", {"order": "1"}), lane=lane)
    push = await received(sent)
    assert push.token == sent.address
    assert push.body == (
        '{"aps":{"alert":{"title":"주문","body":"On the way"}},"order":"1",'
        f'"pabal_id":"{sent.message.id}"}}'
    )
    assert push.headers == apple_headers(sent, "alert", priority) | {
        "apns-topic": "com.example.app",
        "apns-collapse-id": sent.message.id,
        "apns-id": push.headers["apns-id"],
    }


@apns
async def test_an_apns_background_push(received):
    sent = delivery(Content(data={"sync": "1"}))
    push = await received(sent)
    assert push.payload == {"aps": {"content-available": 1}, "sync": "1", "pabal_id": ANY}
    assert push.headers.items() >= apple_headers(sent, "background", "5").items()
    assert "apns-collapse-id" not in push.headers


@apns
async def test_an_apns_id_belongs_to_one_delivery(received):
    sent = delivery()
    copies = [sent, replace(sent, attempts=1), sent.message.delivery_to("route", "e" * 64)]
    first, again, sibling = [(await received(each)).headers["apns-id"] for each in copies]
    assert first == again != sibling


@apns
@pytest.mark.parametrize("asked", [0, 9_999_999_999])
async def test_apns_overrides_are_merged_and_never_lengthen_a_life(received, asked):
    overrides = {"headers": {"apns-expiration": str(asked)}, "payload": {"aps": {"sound": "a"}}}
    sent = delivery(Content(body="x", collapse_key="주문 1", apns=overrides))
    push = await received(sent)
    assert push.payload == {"aps": {"alert": {"body": "x"}, "sound": "a"}, "pabal_id": ANY}
    assert push.headers["apns-expiration"] == str(min(asked, int(sent.message.expires_at)))
    assert push.headers["apns-collapse-id"] == "주문 1"


@apns
async def test_a_push_type_picks_its_topic_and_cannot_retire_a_token(received, provider, vendor):
    voip = Content(data={"call": "1"}, apns={"headers": {"apns-push-type": "voip"}})
    assert (await received(delivery(voip))).headers["apns-topic"] == "com.example.app.voip"
    vendor.inject(faults.Answer(400, "DeviceTokenNotForTopic"))
    assert (await provider.send(delivery(voip), LONG)).verdict is Verdict.PERMANENT


@pytest.mark.parametrize(("kind", "room"), [("fcm", 4096 - 39), ("apns", 4096 - 29)])
async def test_the_largest_payload_is_the_vendors_own(received, provider, room):
    body = "가" * 1000 + "x" * (room - 3000)
    await received(delivery(Content(body=body)))
    with pytest.raises(InvalidField) as refusal:
        provider.check_content(Content(body=body + "x"))
    assert (refusal.value.field, refusal.value.code) == ("body", "payload_too_large")
    outcome = await provider.send(delivery(Content(body=body + "x")), LONG)
    assert outcome.verdict is Verdict.PERMANENT


def app_data(push):
    return push.payload["message"].get("data", {}) if "message" in push.payload else push.payload


@pytest.mark.parametrize(("kind", "room"), [("fcm", 4096 - 39 - 40), ("apns", 4096 - 29 - 46)])
async def test_the_message_id_is_left_out_only_when_it_does_not_fit(received, room):
    fits, too_long = (delivery(Content(body="x" * size)) for size in (room, room + 1))
    assert app_data(await received(fits))["pabal_id"] == fits.message.id
    assert "pabal_id" not in app_data(await received(too_long))


async def test_a_callers_own_pabal_id_is_kept(received):
    push = await received(delivery(Content(data={"pabal_id": "theirs"})))
    assert app_data(push)["pabal_id"] == "theirs"
    assert push.body.count("pabal_id") == 1


def test_the_message_id_is_also_in_data_that_replaces_the_common_data():
    message = fcm_message(Content(fcm={"android": {"data": {"a": "1"}}}))
    assert message["android"]["data"] == {"a": "1", "pabal_id": message["data"]["pabal_id"]}
    assert "data" not in message["webpush"]


async def test_pushes_that_share_content_keep_their_own_ids_lanes_and_expiries(received, kind):
    content, soon = Content(body="100% %b {id}"), time.time() + 600
    cases = [("realtime", soon), ("realtime", soon), ("bulk", soon), ("bulk", soon + 60)]
    for lane, expires_at in cases:
        sent = delivery(content, lane=lane, expires_at=expires_at)
        push = await received(sent)
        headers = push.payload["message"]["apns"]["headers"] if kind == "fcm" else push.headers
        expected = apple_headers(sent, "alert", "10" if lane == "realtime" else "5")
        assert headers.items() >= (expected | {"apns-collapse-id": sent.message.id}).items()
        assert (push.token, app_data(push)["pabal_id"]) == (sent.address, sent.message.id)
        assert content.body in push.body


def refused_field(kind, content):
    with pytest.raises(InvalidField) as refusal:
        ADAPTERS[kind].check_content(content)
    return refusal.value.field


@pytest.mark.parametrize(
    ("content", "field"),
    [
        (Content(), "body"),
        (Content("", "", {}, fcm={"android": {"ttl": "1s"}}, apns={"headers": {}}), "body"),
        (Content(body="x", data={"k": "x" * 4096}), "data"),
        (Content(title="x" * 4096, body="x"), "title"),
        (Content(body="x", collapse_key="가" * 22), "collapse_key"),
        (Content(body="x", collapse_key="a\r\nauthorization: b"), "collapse_key"),
        (Content(body="x", collapse_key=" a"), "collapse_key"),
        (Content(body="x", collapse_key=""), "collapse_key"),
    ],
)
def test_content_that_neither_vendor_takes(kind, content, field):
    assert refused_field(kind, content) == field


@pytest.mark.parametrize(
    ("kind", "key"),
    [("fcm", key) for key in ("from", "message_type", "google.a", "gcm.a")] + [("apns", "aps")],
)
def test_reserved_data_keys(kind, key):
    assert refused_field(kind, Content(data={key: "x"})) == f"data.{key}"


def nested(path, value):
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("fcm.token", "other"),
        ("fcm.topic", "everyone"),
        ("fcm.condition", "'a' in topics"),
        ("fcm.fid", "other"),
        ("fcm.apns.liveActivityToken", "other"),
        ("fcm.androidV2", {}),
        ("fcm.message", {}),
        ("fcm.android", None),
        ("fcm.android.ttl", 60),
        ("fcm.android.ttl", "-1s"),
        ("fcm.android.priority", "urgent"),
        ("fcm.android.data.from", "x"),
        ("fcm.android.notification.sticky", "yes"),
        ("fcm.android.notification.colour", "#ffffff"),
        ("fcm.data.count", 1),
        ("fcm.apns.headers.apns-priority", "10"),
        ("fcm.apns.headers.authorization", "bearer x"),
        ("apns.aps", {}),
        ("apns.headers", []),
        ("apns.headers.Authorization", "bearer x"),
        ("apns.headers.host", "elsewhere"),
        ("apns.headers.apns-topic", "com.other.app"),
        ("apns.headers.apns-priority", 5),
        ("apns.headers.apns-priority", "10"),
        ("apns.headers.apns-push-type", "alert\n"),
        ("apns.headers.apns-collapse-id", "a\nb"),
        ("apns.headers.apns-expiration", "tomorrow"),
        ("apns.headers.apns-id", "1"),
        ("apns.payload.aps", "x"),
        ("apns.payload.aps.badge", "1"),
    ],
)
def test_malformed_overrides(path, value):
    content = Content(data={"a": "1"}, **nested(path, value))
    assert refused_field(path.partition(".")[0], content) == path


@pytest.mark.parametrize(
    "path", ["fcm.android.data.k", "fcm.webpush.data.k", "fcm.apns.payload.k", "apns.payload.k"]
)
def test_overrides_count_towards_the_size(path):
    kind = path.partition(".")[0]
    ADAPTERS[kind].check_content(Content(**nested(path, "x")))
    assert refused_field(kind, Content(**nested(path, "x" * 4096))) == kind


@pytest.mark.parametrize(
    ("kind", "unfit"),
    [
        ("apns", delivery(address="../../other")),
        ("apns", delivery(address="ab?x=1")),
        ("apns", delivery(address="ab\n")),
        ("apns", delivery(Content(body="x", collapse_key="a\r\nb: c"))),
        ("apns", delivery(Content(body="\ud800"))),
        ("apns", replace(delivery(), message=replace(delivery().message, id="\r\n" * 16))),
        ("fcm", delivery(Content(body="\ud800"))),
        ("fcm", delivery(Content(body="x", fcm={"token": "other"}))),
    ],
)
async def test_an_unfit_stored_delivery_fails_without_a_request(provider, vendor, unfit):
    assert (await provider.send(unfit, LONG)).verdict is Verdict.PERMANENT
    assert not vendor.received


@pytest.mark.parametrize(
    ("kind", "typed", "canonical"),
    [("apns", "<0A1B2C3D 4E5F6071>", "0a1b2c3d4e5f6071"), ("fcm", " d_X:APA-9\n", "d_X:APA-9")],
)
def test_an_address_has_one_spelling(kind, typed, canonical):
    assert ADDRESS_KINDS[kind].canonical(typed, "KR") == canonical


@pytest.mark.parametrize("address", ["", "토큰", "/topics/all", "a" * 2000, "ab\0"])
def test_what_cannot_be_a_token_is_refused(kind, address):
    with pytest.raises(ValueError, match="token is"):
        ADDRESS_KINDS[kind].canonical(address, "KR")


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"title": "주문"},
        {"data": {"a": "b"}},
        {"collapse_key": "k" * 64},
        {"image": "https://example.com/a.png", "link": "app://a"},
    ],
)
def test_near_the_limit_fcm_refuses_the_same_pushes_with_and_without_overrides(fields):
    def fits(content):
        try:
            Fcm.check_content(content)
        except InvalidField:
            return False
        return True

    plain = [Content(body="x" * size, **fields) for size in range(3900, 4100)]
    # An override that adds nothing to the payload, but has its size counted field by field.
    counted = [replace(each, fcm={"android": {"priority": "high"}}) for each in plain]
    answers = list(map(fits, plain))
    assert answers == list(map(fits, counted))
    assert set(answers) == {True, False}
