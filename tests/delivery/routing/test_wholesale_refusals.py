"""Vendors that blame the recipient or the message for a fault of their own."""

from collections import Counter

import pytest

from pabal.simulator import faults
from tests.support.site import BACK_ENDS, open_site, open_site_on, phone, push, text
from tests.support.waiting import until

TWO = {"solapi": {}, "nhn": {}}
QUICK_ALERTS = "[alerts]\ninterval = 0.2\nopen_after = 0.2\n"


def email(address):
    return {"channel": "email", "to": [{"email": address}], "title": "Hi", "body": "Hello"}


async def endings(site, message_ids):
    messages = [await site.timeline(message_id) for message_id in message_ids]
    return Counter(message["reason"] or message["status"] for message in messages)


async def test_texts_for_a_carrier_that_one_vendor_refuses_all_go_to_the_other(tmp_path):
    async with open_site(tmp_path, QUICK_ALERTS, providers=TWO, window=4) as site:
        assert await endings(site, await site.send(*(text(phone()) for _ in range(20)))) == {
            "delivered": 20
        }
        site.vendors.solapi.inject(faults.Refuse("2254", carrier="kt"))
        message_ids = []

        async def is_alerted():
            known = [{"phone": phone("kt"), "carrier": "kt"} for _ in range(10)]
            unknown = [phone(carrier) for carrier in ["skt", "lgu", "kt"] * 10]
            message_ids.extend(await site.send(*map(text, known + unknown)))
            await site.timeline(message_ids[-1])
            alerts = await site.http.get("/v1/alerts")
            return "everything-rejected" in alerts.text and alerts.json()["items"]

        alerts = await until(is_alerted, timeout=60)
        [alert] = [each for each in alerts if each["subject"].startswith("vendor:")]
        assert (alert["subject"], alert["closed_at"]) == ("vendor:solapi", None)
        assert "2254" in " ".join(alert["details"])
        assert await endings(site, message_ids) == {"delivered": len(message_ids)}


@pytest.mark.parametrize("back_end", BACK_ENDS)
async def test_texts_refused_by_receipt_are_resent_once_the_vendor_is_found_at_fault(
    back_end, request, tmp_path
):
    async with open_site_on(back_end, request, tmp_path, providers=TWO, window=8) as site:
        blocking, switched_off = ({phone(c) for _ in range(30)} for c in ("kt", "skt"))
        site.vendors.solapi.inject(faults.FailDelivery("3047", tokens=blocking))
        site.vendors.solapi.inject(faults.FailDelivery("2254", carrier="kt"))
        site.vendors.solapi.inject(faults.FailDelivery("3043", tokens=switched_off))
        site.vendors.nhn.inject(faults.FailDelivery("2003", tokens=switched_off))
        numbers = [*(phone("kt") for _ in range(100)), *blocking, *switched_off]
        recipients = [{"phone": n, "carrier": "kt" if n[-1] == "5" else "skt"} for n in numbers]
        message_ids = await site.send(*map(text, recipients))

        assert await endings(site, message_ids[:100]) == {"delivered": 100}
        assert (await endings(site, message_ids[100:130])).keys() == {"delivered", "rejected"}
        assert await endings(site, message_ids[130:]) == {"unreachable": 30}
        assert {len(site.received(number)) for number in blocking | switched_off} == {1}
        ways = {tuple(each.vendor for each in site.received(n)) for n in numbers[:100]}
        assert ways == {("nhn",), ("solapi", "nhn")}


async def test_a_bad_list_fails_and_an_opt_out_or_block_is_not_routed_round(tmp_path):
    async with open_site(tmp_path, providers=TWO, window=4) as site:
        bad = {phone() for _ in range(60)}
        site.vendors.solapi.inject(faults.Refuse("3032", tokens=bad))
        site.vendors.nhn.inject(faults.Refuse("-2019", tokens=bad))
        failed = await endings(site, await site.send(*map(text, bad)))
        assert failed.keys() <= {"dead_address", "rejected"}

        for code, reason in (("1061", "opted_out"), ("1060", "rejected")):
            numbers = {phone() for _ in range(60)}
            site.vendors.solapi.inject(faults.Refuse(code, tokens=numbers))
            ended = await endings(site, await site.send(*map(text, numbers)))
            assert ended.keys() == {"delivered", reason}  # So both vendors are still in use.
            assert {len(site.received(number)) for number in numbers} == {1}


async def test_what_the_only_provider_refuses_wholesale_waits_and_is_never_lost(tmp_path):
    providers = {"mail": {}, "android": {}}
    async with open_site(tmp_path, providers=providers, lane="attempts = 4") as site:
        site.vendors.smtp.inject(faults.Answer(554, "Transaction failed"))
        site.vendors.fcm.inject(faults.Answer(400, html="<h1>Bad Request</h1>"))
        requests = [email(f"user{n}@example.com") for n in range(20)]
        requests += [push({"fcm": f"token-{n}"}) for n in range(20)]
        assert await endings(site, await site.send(*requests)) == {"out_of_attempts": 40}

        site.vendors.smtp.heal()
        site.vendors.smtp.inject(faults.DeadTokens({"gone@example.com"}))
        addresses = ["gone@example.com", *(f"user{n}@example.com" for n in range(40))]
        ended = await endings(site, await site.send(*map(email, addresses)))
        assert ended == {"sent": 40, "dead_address": 1}


async def test_a_carrier_cannot_be_given_to_a_switched_off_vendor_alone(tmp_path):
    async with open_site(tmp_path, providers=TWO, start=False) as site:
        await site.start("--roles", "api")
        body = {"weights": {"solapi": 1, "nhn": 0}, "carriers": {"kt": {"nhn": 1}}}
        answer = await site.http.put("/v1/routes/sms", json=body)
        assert (answer.status_code, answer.json()["field"]) == (422, "carriers.kt.nhn")
        assert "overall weight of 0" in answer.json()["detail"]
