"""Which reports suppress an address, which posts are authentic, and the stored list."""

import json
import time
from unittest.mock import AsyncMock, Mock

import pytest

from pabal.domain.policy import DeliveryFacts, Wait
from pabal.infra.sql.backend import StoreUnavailable
from pabal.providers.smtp import SmtpSettings
from pabal.providers.smtp.replies import SmtpStage, classify
from pabal.providers.vendor import NotAuthentic
from pabal.suppressions.check import SuppressionSource, check_suppression, suppress_dead_address
from pabal.suppressions.ses import read_ses_notification
from pabal.suppressions.sns import SnsVerifier, _origin_of
from pabal.suppressions.store import SuppressionStore
from tests.providers.test_smtp import delivery
from tests.support.sns import CERTIFICATE_PATH, TOPIC, ses_bounce, ses_complaint, sns_server

KIM = "kim@example.com"


@pytest.mark.parametrize(
    ("notification", "expected"),
    [
        (ses_bounce(KIM, status="5.1.1"), [("bounce", "bounce")]),
        (ses_bounce(f"Kim <{KIM}>", sub_type="Suppressed"), [("bounce", "bounce")]),
        (ses_bounce(KIM, status="5.7.26"), [("bounce", None)]),
        (ses_bounce(KIM, status="5.1.8"), [("bounce", None)]),
        (ses_bounce(KIM, None, "Transient", "MailboxFull"), [("soft_bounce", None)]),
        (ses_bounce(KIM, None, "Transient"), []),  # An out-of-office reply.
        (ses_complaint(KIM), [("complaint", "complaint")]),
        (ses_complaint(KIM, kind="not-spam"), []),
        ({"notificationType": "Delivery", "mail": {}, "delivery": {}}, []),
    ],
)
def test_only_a_dead_mailbox_or_a_complaint_suppresses(notification, expected):
    reports = read_ses_notification(json.dumps(notification))
    assert [(each.type, each.suppression_reason) for each in reports] == expected
    assert all(each.email == KIM for each in reports)


async def test_a_post_needs_our_topic_a_certificate_from_sns_and_a_right_signature():
    with sns_server() as sns, sns_server() as other:
        settings = {"sender": KIM, "sns_topics": (TOPIC,), "sns_endpoint": sns.url}
        verifier = SnsVerifier(SmtpSettings(host="127.0.0.1", **settings))
        for good in (sns.post("하나"), sns.post("Two", SignatureVersion="2", Subject="S")):
            assert (await verifier.verified(json.dumps(good).encode())).message == good["Message"]
        for bad, why in (
            (sns.post("a") | {"Message": "b"}, "signature"),
            (other.post("a", SigningCertURL=sns.url + CERTIFICATE_PATH), "signature"),
            (other.post("a"), "URL"),
            (sns.post("a", SigningCertURL=f"{sns.url}/other.pem"), "URL"),
            (sns.post("a", TopicArn=TOPIC + "2"), "topic"),
            (sns.post("a", Timestamp="2020-01-01T00:00:00.000Z"), "old"),
            ([], "not a signed"),
        ):
            with pytest.raises(NotAuthentic, match=why):
                await verifier.verified(json.dumps(bad).encode())
        offer = sns.post("a", Type="SubscriptionConfirmation", SubscribeURL=f"{other.url}/?a=b")
        message = await verifier.verified(json.dumps(offer).encode())
        with pytest.raises(NotAuthentic):
            await verifier.confirm(message)
        assert (sns.fetched, other.fetched) == ([CERTIFICATE_PATH], [])


def test_the_host_of_sns_follows_from_the_topic():
    assert _origin_of(TOPIC) == "https://sns.ap-northeast-2.amazonaws.com"
    assert _origin_of("arn:aws-cn:sns:cn-north-1:1:a") == "https://sns.cn-north-1.amazonaws.com.cn"


async def test_an_entry_applies_to_its_app_or_all_and_outlasts_erasure_as_a_hash(store):
    entries = SuppressionStore(store.database)
    await entries.add("Kim@example.com", "shop", "complaint", None, "key:a", 1)
    await entries.add(KIM, "shop", "manual", None, "key:b", 2)
    everywhere = await entries.add("lee@example.com", None, "bounce", "5.1.1", "provider:m", 3)
    await entries.erase("shop", KIM)
    asked = [("shop", KIM), ("blog", KIM), ("blog", "LEE@example.com")]
    assert await entries.are_suppressed(asked, is_urgent=True) == [True, False, True]
    listed = [(each.email, each.reason) for each, _ in await entries.page(None, None, None, 9)]
    assert listed == [("lee@example.com", "bounce"), (None, "complaint")]
    assert await entries.remove(everywhere)
    assert await entries.are_suppressed(asked, is_urgent=False) == [True, False, False]


async def test_realtime_email_goes_on_without_waiting_while_the_list_cannot_be_read():
    store = Mock(are_suppressed=AsyncMock(side_effect=StoreUnavailable("down")))
    source, one = SuppressionSource("realtime", store), delivery()
    for _ in range(2):
        facts = DeliveryFacts(one.message, one)
        await source.refresh(facts)
        assert not source.is_stale(facts, time.time())
        assert check_suppression(facts, time.time()) is None
    assert store.are_suppressed.await_count == 1


@pytest.mark.parametrize("lane", ["bulk", "ad"])
async def test_other_email_waits_until_the_list_can_be_read(lane, monkeypatch):
    monkeypatch.setattr("pabal.suppressions.check._PAUSE_IN_AN_OUTAGE", 0)
    store = Mock(are_suppressed=AsyncMock(side_effect=[StoreUnavailable("down"), [True]]))
    source, one, decisions = SuppressionSource(lane, store), delivery(), []
    for _ in range(2):
        facts = DeliveryFacts(one.message, one)
        await source.refresh(facts)
        decisions.append(check_suppression(facts, time.time()))
    assert isinstance(decisions[0], Wait)
    assert decisions[1].reason == "address_suppressed"


async def test_a_bare_550_which_may_be_about_the_sender_suppresses_nothing():
    store = Mock(add=AsyncMock())
    for text in ("Relaying denied", "5.1.1 No such user"):
        outcome = classify(SmtpStage.RCPT, 550, text, True)
        await suppress_dead_address(store, "mail", delivery(), outcome)
    assert [call.args[3] for call in store.add.await_args_list] == ["rcpt_550_5.1.1"]
