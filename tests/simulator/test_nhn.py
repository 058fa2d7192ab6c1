"""NHN Cloud's rules."""

import json

import httpx
import pytest

from pabal.simulator import faults
from tests.simulator.senders import KT, LGU, SKT, korean_time
from tests.support.waiting import until

MINSU = {"templateParameter": {"name": "민수"}}


@pytest.fixture
def nhn(simulators):
    simulators.nhn.inject(faults.AlimTalkTemplate("hello", "#{name}님 안녕"))
    return simulators.nhn


def code(answer):
    assert answer["header"]["isSuccessful"] == (answer["header"]["resultCode"] == 0)
    return answer["header"]["resultCode"]


def span(kind, layout, start=-120):
    return {
        f"start{kind}Date": f"{korean_time(start):{layout}}",
        f"end{kind}Date": f"{korean_time():{layout}}",
    }


async def test_each_product_has_its_own_keys_and_spelling(senders):
    settings = senders.settings["nhn"]
    sms, talk = settings["app_key"], settings["alimtalk_app_key"]
    for path, secret, expected in [
        (f"sms/v3.0/appkeys/{sms}/sender/sms", "secret_key", -9998),
        (f"alimtalk/v2.3/appKeys/{talk}/messages", "alimtalk_secret_key", -9998),
        (f"sms/v3.0/appKeys/{talk}/sender/sms", "secret_key", -1000),
        (f"alimtalk/v2.3/appkeys/{talk}/messages", "secret_key", -1001),
        (f"sms/v3.0/appKeys/{sms}/sender/sms", "secret_key", 4),
    ]:
        headers = {"x-secret-key": settings[secret]}
        response = await senders.http.post(f"{settings['url']}/{path}", json={}, headers=headers)
        assert code(response.json()) == expected


async def test_a_bad_request_fails_as_a_whole_inside_a_200(nhn, senders):
    for fields, expected in [
        ({"sendNo": "0212345678"}, -2312),
        ({"body": "a" * 256}, -2015),
        ({"body": "😀"}, -2023),
        ({"route": "sender/mms"}, -2014),
        ({"route": "sender/auth/sms"}, -8000),
        ({"route": "sender/auth/sms", "body": "VERIFY 1234"}, 0),
        ({"route": "sender/ad-sms", "body": "(광고) 할인"}, -6003),
        ({"route": "sender/ad-sms", "body": "(광고) 할인\n무료거부 080-123-4567"}, 0),
        ({"route": "sender/ad-sms", "body": "(광고) 할인\n무료거부 080-765-4321"}, -6003),
    ]:
        assert code(await senders.nhn_sms(SKT, **fields)) == expected
        assert nhn.received[-1].accepted == (expected == 0)
    assert code(await senders.nhn_sms(*[SKT] * 1001)) == -2016
    assert code(await senders.nhn_alimtalk(MINSU, templateCode="other")) == -3003
    assert code(await senders.nhn_alimtalk(MINSU, senderKey="other")) == -2017
    assert code(await senders.nhn_alimtalk(MINSU, route="auth/messages")) == -8006


async def test_what_does_not_fit_is_cut_or_garbled_without_a_word(nhn, senders):
    for body in ("가" * 45, "a" + "가" * 45, "똠얌"):
        assert code(await senders.nhn_sms(SKT, body=body)) == 0
    await senders.nhn_sms(SKT, route="sender/mms", title="나" * 21, body="가" * 46)
    assert [(one.content.text, one.content.subject, one.content.cut) for one in nhn.received] == [
        ("가" * 45, None, False),
        ("a" + "가" * 44, None, True),
        ("?얌", None, False),
        ("가" * 46, "나" * 20, True),
    ]


async def test_recipients_fail_one_by_one(nhn, senders):
    nhn.inject(faults.Refuse(-6001, tokens={KT}))
    results = (await senders.nhn_sms(SKT, "123", KT))["body"]["data"]["sendResultList"]
    assert [(one["recipientSeq"], one["resultCode"]) for one in results] == [
        (1, 0),
        (2, -2019),
        (3, -6001),
    ]
    wrapped = {"templateParameter": {"#{name}": "민수"}}
    no_resend = MINSU | {"resendParameter": {"isResend": False}}
    answer = await senders.nhn_alimtalk(MINSU, no_resend, wrapped)
    assert [one["resultCode"] for one in answer["message"]["sendResults"]] == [0, 0, -3004]
    assert [(one.content.text, one.content.vendor_fallback) for one in nhn.received[3:5]] == [
        ("민수님 안녕", True),
        ("민수님 안녕", False),
    ]
    assert code(await senders.nhn_alimtalk({"content": "지아님 안녕"}, route="raw-messages")) == 0
    assert code(await senders.nhn_alimtalk({"content": "지아님"}, route="raw-messages")) == -1031
    assert nhn.received[-1].reason == "-3010"


@pytest.mark.parametrize(("taken", "second"), [(True, -1005), (False, 0)])
async def test_an_idempotency_key_is_used_up_by_a_request_that_was_taken(
    nhn, senders, taken, second
):
    nhn.inject(faults.DropAfterReading(count=1, taken=taken))
    recipient = MINSU | {"recipientGroupingKey": "ours"}
    with pytest.raises(httpx.TransportError):
        await senders.nhn_alimtalk(recipient, key="k")
    assert code(await senders.nhn_alimtalk(recipient, key="k")) == second
    await until(lambda: nhn.counts.delivered)
    query = span("Request", "%Y-%m-%d %H:%M")
    found = await senders.nhn("alimtalk", "messages", recipientGroupingKey="ours", **query)
    assert [one["resultCode"] for one in found["messageSearchResultResponse"]["messages"]] == [
        "1000"
    ]


async def test_results_are_polled_searched_and_posted(nhn, senders, inbox):
    nhn.inject(faults.Webhook(inbox.url))
    nhn.inject(faults.FailDelivery(carrier="lgu"))
    request_id = (await senders.nhn_sms(SKT, KT, LGU))["body"]["data"]["requestId"]
    await senders.nhn_alimtalk(MINSU)
    await until(lambda: len(inbox.posts) == 2)

    seconds = span("Update", "%Y-%m-%d %H:%M:%S")
    polled = (await senders.nhn("sms", "message-results", pageSize=2, pageNum=2, **seconds))["body"]
    assert [(one["resultCode"], one["telecomCode"]) for one in polled["data"]] == [
        ("2001", "10003")
    ]
    assert polled["totalCount"] == 3
    found = await senders.nhn(
        "sms", "sender/sms", requestId=request_id, recipientGroupingKey=f"k{KT}"
    )
    assert [(one["msgStatus"], one["telecomCode"]) for one in found["body"]["data"]] == [
        ("3", 10002)
    ]
    one = await senders.nhn("sms", f"sender/sms/{request_id}", recipientSeq=3)
    assert one["body"]["data"]["msgStatus"] == "0"
    minutes = span("Update", "%Y-%m-%d %H:%M")
    assert len((await senders.nhn("alimtalk", "message-results", **minutes))["messages"]) == 1
    two_days = span("Update", "%Y-%m-%d %H:%M:%S", -2 * 86400)
    for product, query in (("sms", minutes), ("alimtalk", seconds), ("sms", two_days)):
        assert code(await senders.nhn(product, "message-results", **query)) == 4

    settings = senders.settings["nhn"]
    (post,) = (post for post in inbox.posts if settings["app_key"].encode() in post.body)
    assert post.headers["X-Toast-Webhook-Signature"] == settings["webhook_secret"]
    statuses = [hook["messageStatus"] for hook in json.loads(post.body)["hooks"]]
    assert statuses == ["COMPLETED", "COMPLETED", "FAILED"]
    assert b"telecom" not in post.body
