"""Holds, cancels, replays and weights report what they really do, on both back ends."""

import pytest

from pabal.simulator import faults
from tests.delivery.intake.test_api import problem
from tests.holds.test_api import hold_caller, in_seconds, is_held, post
from tests.support.site import fcm_token, phone, push, text
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PROVIDERS = {"android": {}, "solapi": {}, "nhn": {}}
WEEK = 7 * 86_400


async def read(site, path, **query):
    return (await site.http.get(path, params=query)).json()


async def test_a_hold_counts_all_that_it_covers_and_keeps_the_figures(site):
    key = await site.create_key("counted", "send")
    request = {"channel": "sms", "lane": "bulk", "body": "Hi", "send_at": in_seconds(WEEK)}
    campaign = (await site.http.post("/v1/campaigns", json=request, headers=key)).json()["id"]
    await site.http.put(f"/v1/campaigns/{campaign}/file", content=f"phone\n{phone()}\n{phone()}\n")
    await post(site, f"/v1/campaigns/{campaign}/start")
    first = await hold_caller(site, "counted", key)  # Its probe stays held.
    second = await post(site, "/v1/holds", {"caller": "counted", "lane": "bulk"})
    second = f"/v1/holds/{second['id']}"
    ordered = [push({"fcm": "chain"}, lane="bulk", ordering_key="k")] * 4
    later = [push({"fcm": "later"}, lane="bulk", send_at=in_seconds(WEEK))] * 2
    shared = push({}, lane="bulk") | {"to": [{"fcm": fcm_token()} for _ in range(300)]}
    message_ids = await site.send(*ordered, *later, shared, **key)
    await site.timeline(message_ids[-1], when=is_held)

    campaigns = [{"id": campaign, "name": None, "unqueued": 2}]
    covered = {
        "held": 304,
        "also_held": 304,
        "scheduled": 2,
        "campaigns": campaigns,
        "complete": True,
    }
    assert (await read(site, second))["impact"] == covered
    assert (await read(site, first))["held"] == 305

    await post(site, f"{second}/discard")
    left = (await read(site, first))["impact"]
    assert (left["held"], left["scheduled"], left["campaigns"]) == (1, 0, [])
    await post(site, f"{first}/release")
    assert (await read(site, second))["impact"] == covered
    holds = (await site.timeline(message_ids[-1]))["holds"]
    assert ("discarded", "tests") in [(hold["state"], hold["ended_by"]) for hold in holds]


async def test_cancelling_a_retrying_message_ends_it_without_waiting_for_the_retry(site):
    site.vendors.fcm.inject(faults.Throttle(retry_after=600, tokens={token := fcm_token()}))
    [message_id] = await site.send(push({"fcm": token}, ttl=3600))
    await site.timeline(message_id, when=lambda message: message["status"] == "retrying")
    answer = await site.http.post(f"/v1/messages/{message_id}/cancel")
    said = answer.status_code, answer.json()["status"], answer.json()["cancellation"]["state"]
    assert said in [(200, "cancelled", "stopped"), (202, "retrying", "pending")]
    message = await site.timeline(message_id)
    assert (message["status"], message["cancellation"]["by"]) == ("cancelled", "tests")
    [entry] = (await read(site, "/v1/audit", about=message_id))["items"]
    assert entry["action"] == "cancel_message"


async def test_a_cancel_during_a_call_to_the_vendor_does_not_claim_success(site):
    site.vendors.fcm.inject(faults.Hang(tokens={token := fcm_token()}))
    [message_id] = await site.send(push({"fcm": token}))
    await until(lambda: site.received(token))
    assert (await site.http.post(f"/v1/messages/{message_id}/cancel")).status_code in (202, 409)
    message = await site.timeline(message_id)
    assert (message["status"], message["cancellation"]["state"]) == ("unknown", "too_late")


async def test_a_text_that_awaits_its_receipt_is_too_late_to_cancel(site):
    for vendor in (site.vendors.solapi, site.vendors.nhn):
        vendor.inject(faults.NeverReport(carrier="lgu"))
    [message_id] = await site.send(text(phone("lgu")))
    await site.timeline(message_id, when=lambda message: message["status"] == "sent")
    answer = await site.http.post(f"/v1/messages/{message_id}/cancel")
    assert problem(answer)[:2] == (409, "too_late")


async def test_weights_that_were_read_before_a_change_do_not_overwrite_it(site):
    path = "/v1/routes/sms"
    before = await read(site, path)
    theirs = {"weights": {"solapi": 0, "nhn": 5}, "version": before["version"]}
    for _ in range(2):  # As after a lost answer.
        assert (await site.http.put(path, json=theirs)).status_code == 200
    stale = await site.http.put(path, json=theirs | {"weights": {"solapi": 9}})
    assert problem(stale)[:2] == (409, "version_conflict")
    assert (await site.http.delete(path, params={"version": before["version"]})).status_code == 409
    after = await read(site, path)
    assert (after["weights"], len(after["changes"])) == (theirs["weights"], 1)
    assert (await site.http.delete(path)).json()["weights"] == after["default_weights"]
