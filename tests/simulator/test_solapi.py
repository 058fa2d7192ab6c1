"""Solapi's rules."""

from pabal.simulator import faults
from pabal.simulator.texts.solapi_messages import PF_ID
from tests.simulator.senders import KT, LGU, SKT, e164, korean_time
from tests.support.waiting import until


def alimtalk(**options):
    good = {"pfId": PF_ID, "templateId": "hello", "variables": {"#{name}": "#{민수}"}}
    return {"text": None, "kakaoOptions": good | options}


async def test_a_signature_must_be_right_timely_and_new(simulators, senders):
    sign = senders.solapi_header
    for headers, code in [
        (sign(salt="a" * 12, skew=-800), None),
        (sign(salt="a" * 12), "DuplicatedSignature"),
        (sign(api_key="other"), "InvalidAPIKey"),
        (sign(api_secret="other"), "SignatureDoesNotMatch"),
        (sign(salt="short"), "SignatureDoesNotMatch"),
        (sign(skew=1000), "RequestTimeTooSkewed"),
        (sign(skew=-1000), "RequestTimeTooSkewed"),
    ]:
        response = await senders.solapi(SKT, headers=headers)
        assert (response.status_code, response.json().get("errorCode")) == (
            403 if code else 200,
            code,
        )
    assert (simulators.solapi.counts.received, simulators.solapi.counts.accepted) == (7, 1)


async def test_each_bad_message_is_refused_inside_a_200(simulators, senders):
    simulators.solapi.inject(faults.AlimTalkTemplate("hello", "#{name}님 안녕"))
    cases = [
        ({"text": "가" * 45, "type": "SMS"}, None),
        ({"text": "가" * 45 + "a", "type": "SMS"}, "1031"),
        ({"text": "가" * 1000, "subject": "가" * 20}, None),
        ({"text": "가" * 1000 + "a"}, "1031"),
        ({"subject": "가" * 20 + "a"}, "1014"),
        ({"subject": "a", "type": "SMS"}, "1013"),
        ({"text": "♥ € ™?"}, None),
        ({"text": "똠"}, "1029"),
        ({"text": "😀"}, "1029"),
        ({"text": "a\0"}, "1028"),
        ({"text": ""}, "1010"),
        ({"to": "010-1234-0001"}, "1011"),
        ({"to": e164(SKT)}, "1011"),
        ({"to": "2025550123", "country": "1"}, None),
        ({"from": "0212345678"}, "1062"),
        (alimtalk(pfId="other"), "1041"),
        (alimtalk(templateId="other"), "1042"),
        (alimtalk(variables={"name": "민수"}), "1043"),
        (alimtalk(variables={"#{name}": "가" * 997}), "1031"),
    ]
    response = await senders.solapi(*(message for message, _ in cases), allowDuplicates=True)
    codes = [code for _, code in cases]
    assert [one["statusCode"] for one in response.json()["failedMessageList"]] == [
        *filter(None, codes)
    ]
    assert "messageList" not in response.json()
    record = simulators.solapi.received
    assert [(one.status, one.reason, one.request) for one in record] == [(200, c, 1) for c in codes]
    assert [(one.token, one.payload["type"]) for one in record if one.accepted] == [
        (e164(SKT), "SMS"),
        (e164(SKT), "LMS"),
        (e164(SKT), "SMS"),
        ("+12025550123", "SMS"),
    ]


async def test_a_number_twice_in_a_request_and_an_unknown_field_are_refused(simulators, senders):
    await senders.solapi(SKT, KT, SKT)
    response = await senders.solapi({"txet": "a"})
    assert "txet" in response.json()["errorMessage"]
    reasons = [one.reason for one in simulators.solapi.received]
    assert reasons == [None, None, "1026", "ValidationError"]


async def test_alimtalk_is_substituted_once_and_falls_back_unless_told_not_to(simulators, senders):
    simulators.solapi.inject(faults.AlimTalkTemplate("hello", "#{name}님 안녕"))
    await senders.solapi(alimtalk(), alimtalk(disableSms=True), allowDuplicates=True)
    contents = [one.content for one in simulators.solapi.received]
    assert [(one.type, one.text, one.vendor_fallback) for one in contents] == [
        ("ATA", "#{민수}님 안녕", True),
        ("ATA", "#{민수}님 안녕", False),
    ]


async def test_the_list_filters_and_pages_newest_first(simulators, senders):
    simulators.solapi.inject(faults.FailDelivery("3056", carrier="kt"))
    sent = (await senders.solapi(SKT, KT, LGU, showMessageList=True)).json()["messageList"]
    ids = [one["messageId"] for one in sent]
    await until(lambda: simulators.solapi.counts.delivered == 2)

    async def found(**query):
        return list((await senders.solapi_list(**query))["messageList"])

    first = await senders.solapi_list(limit=2)
    assert [one["networkCode"] for one in first["messageList"].values()] == ["45006", "45008"]
    last = await senders.solapi_list(limit=2, startKey=first["nextKey"])
    assert (list(last["messageList"]), last["nextKey"]) == (ids[:1], None)
    assert await found(statusCode="3056") == await found(to=KT) == ids[1:2]
    assert await found(messageIds=[ids[0], ids[2]]) == [ids[2], ids[0]]
    assert await found(startDate=korean_time(60).isoformat()) == []
    updated = first["messageList"][ids[2]]["dateUpdated"]
    assert await found(startDate=updated) == []
    assert await found(startDate=updated, dateType="UPDATED") == ids[::-1]
    assert (await senders.solapi_list(limit=501))["errorCode"] == "ValidationError"


async def test_calls_are_limited_rather_than_messages(simulators, senders):
    simulators.solapi.inject(faults.CallLimits(sends=2))
    answers = [await senders.solapi(SKT, KT, LGU) for _ in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 429]
    assert answers[2].json()["errorCode"] == "TooManyRequests"
    assert 0 < float(answers[2].headers["x-retry-after"]) <= 5.001
    assert simulators.solapi.counts.accepted == 6


async def test_only_ads_are_refused_to_a_number_that_called_080(simulators, senders):
    simulators.solapi.inject(faults.OptOutCall({SKT}))
    await senders.solapi({"text": "(광고) 세일"}, {"text": "인증번호"}, allowDuplicates=True)
    assert [one.reason for one in simulators.solapi.received] == ["1061", None]
