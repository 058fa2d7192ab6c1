"""What the vendors' answers to a send mean."""

import json

import pytest

from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.http import Response
from pabal.providers.korean.reading import MISSING
from pabal.providers.nhn import answers as nhn
from pabal.providers.nhn.codes import ALIMTALK, SMS
from pabal.providers.solapi import answers as solapi

NUMBER = "01012345678"


def answer(document, status=200, headers=()):
    body = document if isinstance(document, bytes) else json.dumps(document).encode()
    return Response(status, body, headers)


def cases(**listed):
    return [(code, Verdict[name]) for name, codes in listed.items() for code in codes.split()]


def row(ticket, code, **more):
    fields = {"customFields": {"pabal": ticket}} if ticket else {}
    return {"messageId": "M1", "statusCode": code, **fields, **more}


def from_solapi(taken=(), refused=(), tickets="a"):
    lists = {"groupInfo": {"groupId": "G1"}, "messageList": taken, "failedMessageList": refused}
    return solapi.classify(answer(lists), dict.fromkeys(tickets, NUMBER))


def from_nhn(codes, header, rows=None, status=200, tickets="a", **data):
    data = {"requestId": "R1", "sendResultList" if codes is SMS else "sendResults": rows, **data}
    document = {"header": {"isSuccessful": header == 0, "resultCode": header}}
    if rows is not None:
        document |= {"body": {"data": data}} if codes is SMS else {"message": data}
    return nhn.classify(answer(document, status), codes, list(tickets), str)


@pytest.mark.parametrize(
    ("code", "verdict"),
    cases(
        PERMANENT="1010 1029 1031 2254 3104",
        ELSEWHERE="1042 1052 3103 1999",
        ACCOUNT="1020 1030 1041 1062 2230",
        OPT_OUT="1061 2061",
        RETRY="1024 1058 2024",
        DEAD="3010 3032",
        UNKNOWN="3014",
    ),
)
def test_a_failure_inside_solapis_200_is_a_failure(code, verdict):
    outcomes = from_solapi([row("a", "2000")], [row("b", code)], "ab")
    assert outcomes == {"a": Outcome(Verdict.SENT, None, "M1:G1"), "b": Outcome(verdict, code)}


def test_a_number_blocked_at_solapi_concerns_that_recipient_alone():
    blocked = Outcome(Verdict.PERMANENT, "1060", recipient_only=True)
    assert from_solapi([], [row("b", "1060")], "b") == {"b": blocked}


@pytest.mark.parametrize("code", ["1026", "3043"])
def test_a_recipients_passing_fault_says_nothing_of_solapi(code):
    outcome = from_solapi(refused=[row("a", code)])["a"]
    assert outcome == Outcome(Verdict.RETRY, code, recipient_only=True)


@pytest.mark.parametrize(
    ("taken", "refused", "verdicts"),
    [
        (["a"], ["1061"], {"a": Verdict.SENT, "b": Verdict.OPT_OUT}),
        ([], ["1061", "1061"], {"a": Verdict.OPT_OUT, "b": Verdict.OPT_OUT}),
        ([], ["1061", "1024"], {"a": Verdict.RETRY, "b": Verdict.RETRY}),
        ([], ["1061"], {}),
    ],
)
def test_a_refusal_without_a_ticket_is_matched_only_when_sure(taken, refused, verdicts):
    outcomes = from_solapi(
        [row(ticket, "2000") for ticket in taken],
        [row(None, code, to=NUMBER) for code in refused],
        "ab",
    )
    assert {ticket: outcome.verdict for ticket, outcome in outcomes.items()} == verdicts


@pytest.mark.parametrize(
    ("status", "code", "verdict"),
    [
        (403, "InvalidAPIKey", Verdict.ACCOUNT),
        (403, "RequestTimeTooSkewed", Verdict.ACCOUNT),
        (403, "DuplicatedSignature", Verdict.UNKNOWN),
        (402, "NotEnoughBalance", Verdict.ACCOUNT),
        (400, "ValidationError", Verdict.PERMANENT),
        (429, "TooManyRequests", Verdict.THROTTLE),
        (500, "InternalError", Verdict.UNKNOWN),
    ],
)
def test_solapi_refuses_a_whole_request(status, code, verdict):
    assert solapi.classify(answer({"errorCode": code}, status), {}) == Outcome(verdict, code)


@pytest.mark.parametrize(
    ("codes", "code", "verdict"),
    [
        (SMS, *case)
        for case in cases(
            ACCOUNT="-1000 -1008 -2052 -2312 -6000",
            PERMANENT="4 -1005 -2015 -2019 -2023",
            OPT_OUT="-6001",
            RETRY="-2021",
            UNKNOWN="-9999",
            ELSEWHERE="-7777",
        )
    ]
    + [
        (ALIMTALK, *case)
        for case in cases(
            ACCOUNT="-1001 -1027 -2017 -4005",
            PERMANENT="-2019 -3048 -4019",
            ELSEWHERE="-1031 -3003 -3004 -3005 -8008",
            UNKNOWN="-1005 -9999",
        )
    ],
)
def test_an_nhn_code_means_the_same_at_every_level(codes, code, verdict):
    expected = Outcome(verdict, code)
    rows = [{"recipientSeq": 1, "resultCode": int(code)}]
    assert from_nhn(codes, int(code)) in (expected, [expected])
    assert from_nhn(codes, 0, rows) == from_nhn(codes, -1031, rows) == [expected]


@pytest.mark.parametrize(
    ("code", "status", "verdict"),
    [
        (-2021, 500, Verdict.RETRY),
        (-2312, 400, Verdict.ACCOUNT),
        (-7777, 500, Verdict.UNKNOWN),
        (-9999, 429, Verdict.THROTTLE),
        (0, 200, Verdict.UNKNOWN),
    ],
)
def test_nhns_code_and_status_are_read_together(code, status, verdict):
    assert from_nhn(SMS, code, status=status).verdict is verdict


@pytest.mark.parametrize("codes", [SMS, ALIMTALK])
def test_nhn_recipients_are_matched_by_ticket_or_place_and_never_guessed(codes):
    rows = [
        {"recipientGroupingKey": "c", "recipientSeq": 1, "resultCode": 0},
        {"recipientSeq": 1, "resultCode": -2019},
        {"recipientSeq": 0, "resultCode": 0},
    ]
    assert from_nhn(codes, 0, rows, tickets="abcd") == [
        Outcome(Verdict.PERMANENT, "-2019"),
        MISSING,
        Outcome(Verdict.SENT, None, "R1"),
        MISSING,
    ]


@pytest.mark.parametrize("failure", [{"header": -9999}, {"status": 502}, {"statusCode": "3"}])
def test_a_success_inside_a_failure_is_in_doubt(failure):
    rows = [{"recipientSeq": 1, "resultCode": 0}]
    (outcome,) = from_nhn(SMS, **({"header": 0, "rows": rows} | failure))
    assert outcome.verdict is Verdict.UNKNOWN


@pytest.mark.parametrize("body", [b"<html>", b"", b"[]", b'{"errorCode": "01012345678"}'])
@pytest.mark.parametrize(
    ("status", "verdict"),
    [(200, "unknown"), (403, "account"), (429, "throttle"), (502, "unknown"), (503, "retry")],
)
def test_an_answer_that_is_not_the_vendors_is_judged_by_its_status(body, status, verdict):
    response = answer(body, status, ((b"retry-after", b"7"),))
    expected = Outcome(Verdict(verdict), f"http_{status}", retry_after=7)
    assert solapi.classify(response, {"a": NUMBER}) == expected
    assert nhn.classify(response, SMS, ["a"], str) == expected
