"""The reports that the vendors push."""

import json
from contextlib import suppress
from hashlib import sha1

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pabal.domain.receipts import Receipt, Result, Ticket
from pabal.providers.vendor import NotAuthentic, Unreadable, Webhook
from tests.providers.korean.samples import TABLES, adapter_of, delivery

TICKET = Ticket.of(delivery())
PROOFS = {
    "solapi": ("x-solapi-secret", sha1(b"hush-hook").hexdigest()),
    "nhn": ("x-toast-webhook-signature", "hush-hook"),
}
READERS = {name: adapter_of(name, table) for name, table in TABLES.items()}
KAKAO = {"productName": "KakaoTalk Bizmessage"}
both = pytest.mark.parametrize("name", TABLES)


def read(name, document):
    body = document if isinstance(document, bytes) else json.dumps(document).encode()
    return READERS[name].read_webhook(Webhook("", dict([PROOFS[name]]), body))


def report(code, **more):
    return {"statusCode": code, "customFields": {"pabal": str(TICKET)}, **more}


def hook(code, **more):
    return {"resultCode": code, "recipientGroupingKey": str(TICKET), **more}


def event(*hooks, **more):
    return {"event": "MESSAGE_RESULT_UPDATE", "productName": "SMS", "hooks": hooks, **more}


def cases(**listed):
    return [(code, Result[name]) for name, codes in listed.items() for code in codes.split()]


@pytest.mark.parametrize(
    ("code", "result"),
    cases(
        DELIVERED="4000",
        FAILED="2024 2230 3056 3058 3999",
        UNREACHABLE="3032 3040 3043 3104 3107",
        REJECTED="2254 3047 3054 3103",
        OPTED_OUT="2061",
        UNKNOWN="3014 3048",
    ),
)
def test_solapi_reports_wrapped_or_flat(code, result):
    one = report(code, networkCode="45008")
    assert (
        read("solapi", [one, {"data": one}])
        == [Receipt(TICKET, result, code, "kt", blocked=code == "3047")] * 2
    )


@pytest.mark.parametrize(
    ("fields", "carrier"),
    [({"networkCode": 45005}, "skt"), ({"networkName": "LG U+"}, "lgu"), ({}, None)],
)
def test_solapi_names_the_carrier_in_several_ways(fields, carrier):
    assert read("solapi", [report("4000", **fields)])[0].carrier == carrier


@pytest.mark.parametrize(
    ("code", "result"),
    cases(
        DELIVERED="1000",
        FAILED="1001 2001 3011 3018 9876",
        UNREACHABLE="1002 2000 2003 3001 3005",
        REJECTED="3012 E915",
    ),
)
def test_nhn_reports_on_a_text_in_either_spelling(code, result):
    misspelt = {"resultCode": code, "recipientGropuingKey": str(TICKET)}
    receipts = read("nhn", event(hook(code, messageStatus="COMPLETED"), misspelt))
    assert receipts == [Receipt(TICKET, result, code)] * 2


@pytest.mark.parametrize(
    ("code", "result"),
    cases(
        DELIVERED="1000",
        FAILED="1002 3012 9998",
        UNREACHABLE="3018 3019 3020",
        REJECTED="3015 3027",
        UNKNOWN="3005 4000 9999",
    ),
)
def test_nhn_reports_on_an_alimtalk_in_codes_of_its_own(code, result):
    expected = [Receipt(TICKET, result, code)]
    assert read("nhn", event(hook(code), **KAKAO)) == expected
    assert read("nhn", event(hook(code, kakaoMessageType="ALIMTALK_NORMAL"))) == expected


@pytest.mark.parametrize(
    ("status", "result"), cases(FAILED="FAILED", REJECTED="CANCEL DUPLICATED FAILED_AD")
)
def test_an_nhn_failure_with_no_code_is_judged_by_its_status(status, result):
    assert read("nhn", event(hook(None, messageStatus=status)))[0].result is result


def test_what_is_not_ours_or_not_final_spoils_nothing():
    junk = [None, 7, [], {}, {"data": 1}, {"data": {"groupId": "G1", "count": {}}}]
    reports = [*map(report, ["2000", "3000", "1024", None, {}]), report("4000", customFields="x")]
    hooks = [
        hook(None),
        hook("", messageStatus="COMPLETED"),
        hook("1000", recipientGroupingKey="x"),
    ]
    assert len(read("solapi", [*junk, *reports, report("4000")])) == 1
    assert len(read("nhn", event(*junk, *hooks, hook("1000")))) == 1
    assert read("nhn", event(hook("1000"), event="UNSUBSCRIBE")) == []


@both
@pytest.mark.parametrize("proof", [None, "", "wrong", "hush-hoo", "비밀", "\udcff"], ids=ascii)
def test_a_wrong_proof_is_not_authentic(name, proof):
    headers = {} if proof is None else {PROOFS[name][0]: proof}
    with pytest.raises(NotAuthentic):
        READERS[name].read_webhook(Webhook("", headers, b"[]"))


@both
def test_with_no_secret_nothing_is_authentic(name):
    adapter = adapter_of(name, TABLES[name] | {"webhook_secret": None})
    for proof in ["", "None", sha1(b"").hexdigest(), PROOFS[name][1]]:
        with pytest.raises(NotAuthentic):
            adapter.read_webhook(Webhook("", {PROOFS[name][0]: proof}, b"[]"))


@both
@pytest.mark.parametrize("body", [b"", b"<html>", b"7", b'["\xff"]', b"[" * 100_000], ids=len)
def test_a_body_of_the_wrong_kind_is_unreadable(name, body):
    with pytest.raises(Unreadable):
        read(name, body)


values = st.sampled_from(
    [None, True, 0, 4000, 10**30, 1.5, "", "1000", "4000", "01012345678", "한", "\ud800", [], [{}]]
) | st.sampled_from([str(TICKET), {"pabal": str(TICKET)}, {"pabal": []}, {}])
FIELDS = """statusCode customFields networkCode networkName data resultCode messageStatus msgStatus
recipientGroupingKey telecomCode kakaoMessageType productName hooks event""".split()  # noqa: SIM905
damage = st.dictionaries(st.sampled_from(FIELDS), values, max_size=3)


@both
@settings(
    derandomize=True, max_examples=200, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(inner=damage, outer=damage, noise=st.binary(max_size=2), place=st.integers(0, 400))
def test_a_damaged_webhook_is_read_or_refused(name, inner, outer, noise, place):
    documents = {
        "solapi": [{"data": report("4000") | inner} | outer],
        "nhn": event(hook("1000") | inner) | outer,
    }
    whole = json.dumps(documents[name]).encode()
    for body in (whole, whole[:place] + noise + whole[place + 1 :]):
        with suppress(Unreadable):
            for receipt in read(name, body):
                assert receipt.ticket.message_id == TICKET.message_id
                assert "01012345678" not in receipt.code
