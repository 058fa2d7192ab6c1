"""Solapi's and Twilio's own SDKs agree with the simulators."""

import hashlib
from asyncio import to_thread
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl

import pytest
from solapi import SolapiMessageService
from solapi.error.MessageNotReceiveError import MessageNotReceivedError
from solapi.model import KakaoOption, RequestMessage, SendRequestConfig
from solapi.model.request.messages.get_messages import GetMessagesRequest
from solapi.model.webhook.single_report import SingleReportPayload
from twilio.base.exceptions import TwilioRestException
from twilio.request_validator import RequestValidator
from twilio.rest import Client

from pabal.simulator import faults
from tests.simulator.senders import KT, SENDER, SKT, e164
from tests.support.guarantees import arrivals_of
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def trust(credentials, monkeypatch):
    for variable in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.setenv(variable, str(credentials.ca_file))


async def test_solapis_sdk_sends_looks_up_and_reads_the_reports(simulators, inbox):
    settings = simulators.providers("solapi")["solapi"]
    simulators.solapi.inject(faults.Webhook(inbox.url))
    simulators.solapi.inject(faults.AlimTalkTemplate("hello", "#{name}님 [n=2]"))
    service = SolapiMessageService(settings["api_key"], settings["api_secret"])
    service.base_url = settings["url"]
    kakao = KakaoOption(pf_id=settings["pf_id"], template_id="hello", variables={"name": "민수"})
    messages = [
        RequestMessage(from_=SENDER, to=SKT, text="[n=1]", custom_fields={"ours": "1"}),
        RequestMessage(from_=SENDER, to=KT, kakao_options=kakao),
        RequestMessage(from_=SENDER, to="01012340002", text="😀"),
    ]
    answer = await to_thread(service.send, messages, SendRequestConfig(show_message_list=True))
    assert [one.status_code for one in answer.message_list] == ["2000", "2000"]
    assert [one.status_code for one in answer.failed_message_list] == ["1029"]
    with pytest.raises(MessageNotReceivedError):
        await to_thread(service.send, messages[2])

    (post,) = await until(lambda: inbox.posts)
    secret = hashlib.sha1(settings["webhook_secret"].encode()).hexdigest()
    assert post.headers["X-Solapi-Secret"] == secret
    reports = [report.data for report in SingleReportPayload.model_validate_json(post.body).root]
    assert [(one.status_code, one.network_code, one.custom_fields) for one in reports] == [
        ("4000", "45005", {"ours": "1"}),
        ("4000", None, {}),
    ]
    query = GetMessagesRequest(message_id=answer.message_list[1].message_id)
    (found,) = (await to_thread(service.get_messages, query)).message_list.values()
    assert (found.text, found.status_code) == ("민수님 [n=2]", "4000")
    assert [one.n for one in arrivals_of(simulators.solapi.received)] == ["1", "2"]


async def test_twilios_sdk_creates_fetches_lists_and_validates_callbacks(simulators, inbox):
    settings = simulators.providers("twilio")["twilio"]
    simulators.twilio.inject(faults.FailDelivery(30003, count=1))
    client = Client(settings["account_sid"], settings["auth_token"])
    client.api.base_url = settings["url"]

    def create(to, **options):
        return client.messages.create(to, from_=settings["sender"], body="가" * 71, **options)

    with client.http_client.session:
        first = await to_thread(create, e164(SKT), status_callback=f"{inbox.url}/r?id=a%20b")
        assert (first.status, first.num_segments) == ("queued", "2")
        second = await to_thread(create, e164(KT), validity_period=60)
        with pytest.raises(TwilioRestException) as refusal:
            await to_thread(create, SKT)
        assert refusal.value.code == 21211
        await until(lambda: len(inbox.posts) == 2 and simulators.twilio.counts.delivered)
        fetched = await to_thread(first.fetch)
        assert (fetched.status, fetched.error_code) == ("undelivered", 30003)
        lately = datetime.now(UTC) - timedelta(minutes=5)
        listed = await to_thread(client.messages.list, date_sent_after=lately, page_size=1)
        assert [one.sid for one in listed] == [second.sid, first.sid]
        assert await to_thread(client.messages.list, date_sent_before=lately) == []

    forms = [dict(parse_qsl(post.body.decode())) for post in inbox.posts]
    assert [(form["MessageStatus"], form.get("ErrorCode")) for form in forms] == [
        ("sent", None),
        ("undelivered", "30003"),
    ]
    validator = RequestValidator(settings["auth_token"])
    for post, form in zip(inbox.posts, forms, strict=True):
        assert validator.validate(inbox.url + post.path, form, post.headers["X-Twilio-Signature"])
