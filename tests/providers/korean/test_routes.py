"""AlimTalk buttons at both vendors, and NHN Cloud's routes for login codes."""

import pytest
from msgspec.structs import replace

from pabal.domain.messages import AlimTalk, AlimTalkButton, Content
from pabal.domain.outcomes import Verdict
from pabal.simulator import faults
from tests.providers.korean.samples import LONG, awaited, delivery, only
from tests.support.waiting import until

IDS = {"solapi": "T2", "nhn": "T2"}
CODE = "인증번호는 482913입니다"
BUTTONS = (
    AlimTalkButton("보기", link="https://a.example/1", pc_link="https://b.example/1"),
    AlimTalkButton("앱", "AL", ios_link="ios://1", android_link="android://1"),
    AlimTalkButton("배송 조회", "DS"),
)
APPROVED = [
    {"name": "보기", "link": "https://a.example/#{n}", "pc_link": "https://b.example/#{n}"},
    {"name": "앱", "type": "AL", "ios_link": "ios://#{n}", "android_link": "android://#{n}"},
    {"name": "배송 조회", "type": "DS"},
]


@only("solapi-alimtalk", "nhn-alimtalk")
async def test_buttons_are_accepted_only_as_they_were_approved(adapter, vendor):
    vendor.inject(faults.AlimTalkTemplate("T2", "주문 #{n}", APPROVED))
    for buttons, is_sent in ((BUTTONS, True), (BUTTONS[::-1], False)):
        content = Content(body="주문 1", alimtalk=AlimTalk(IDS, is_finished=True, buttons=buttons))
        outcome = await adapter.send(delivery(content), LONG)
        assert (outcome.verdict is Verdict.SENT) == is_sent
    assert vendor.received[0].payload["buttons"][1]["android_link"] == "android://1"


@only("nhn-sms")
@pytest.mark.parametrize(
    ("lane", "content", "path"),
    [
        ("realtime", Content(body=CODE), "sender/auth/sms"),
        ("realtime", Content(body="Verification code: 482 913"), "sender/auth/sms"),
        ("realtime", Content(body=CODE * 5), "sender/mms"),
        ("realtime", Content(body="인증이 끝났습니다"), "sender/sms"),
        ("realtime", Content(body="The author replied to 4829"), "sender/sms"),
        ("bulk", Content(body=CODE), "sender/sms"),
        ("realtime", Content(body=CODE, alimtalk=AlimTalk(IDS, {"n": "482913"})), "auth/messages"),
        ("realtime", Content(body=CODE, alimtalk=AlimTalk(IDS, {}, True)), "auth/raw-messages"),
    ],
)
async def test_a_login_code_takes_the_auth_route_and_its_receipt_is_found(
    adapter, vendor, lane, content, path
):
    vendor.inject(faults.AlimTalkTemplate("T2", "인증번호는 #{n}입니다"))
    sent = delivery(content)
    sent = replace(sent, message=replace(sent.message, lane=lane))
    outcome = await adapter.send(sent, LONG)
    assert (outcome.verdict, vendor.received[0].headers["route"]) == (Verdict.SENT, path)
    await until(lambda: vendor.counts.delivered)
    for vendor_id in (outcome.vendor_id, None):
        assert len(await adapter.poll([awaited(sent, vendor_id)], LONG)) == 1
