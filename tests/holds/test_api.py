"""Holds, cancelling and `send_at`, on both back ends."""

import json
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select

from pabal.delivery.schedule.store import waiting
from pabal.infra.sql.database import Workload
from pabal.simulator import faults
from tests.delivery.intake.test_api import problem
from tests.support.guarantees import check_bounded_repeats, check_order
from tests.support.site import PUSH, fcm_token, push
from tests.support.store import open_store
from tests.support.traffic import Traffic
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PROVIDERS = PUSH


async def post(site, path, body=None):
    answer = await site.http.post(path, json=body)
    assert answer.is_success, answer.text
    return answer.json()


def is_held(message):
    return message["reason"] == "held"


async def hold_caller(site, name, key):
    """Returns once the senders know of the hold."""
    hold = await post(site, "/v1/holds", {"caller": name})

    async def catches():
        [probe] = await site.send(push({"fcm": fcm_token()}), **key)
        return is_held(await site.timeline(probe, when=lambda message: message["deliveries"]))

    await until(catches)
    return f"/v1/holds/{hold['id']}"


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


async def test_a_hold_catches_retrying_and_new_messages_and_releases_them_in_order(site):
    key, traffic = await site.create_key("held", "send"), Traffic(site)
    [early] = await traffic.send(traffic.to("apns", 1), **key)
    await site.timeline(early.id)
    site.vendors.fcm.inject(faults.Throttle(retry_after=1, tokens={"retrying"}))
    [retrying] = await site.send(push({"fcm": "retrying"}), **key)
    path = await hold_caller(site, "held", key)
    await site.timeline(retrying, when=is_held)
    site.vendors.fcm.heal()

    taken = traffic.taken()
    ordered = [push({"fcm": "chain"}, 1000 + n, ttl=900, ordering_key="k") for n in range(5)]
    held = await traffic.send(traffic.to("fcm", 20) + ordered, **key)
    for message in held[:21]:
        assert (await site.timeline(message.id, when=is_held))["status"] == "scheduled"
    [brief] = await site.send(push({"fcm": "brief"}, ttl=1), **key)
    assert (await site.timeline(brief))["status"] == "expired"
    assert (await site.fate(push({"fcm": fcm_token()})))["status"] == "sent"
    assert traffic.taken() == taken + 1
    report = (await site.http.get(path)).json()
    assert report["held"] >= 20
    assert report["sent_before"] >= 1

    await post(site, f"{path}/release")
    for message_id in [retrying, *(message.id for message in held)]:
        assert (await site.timeline(message_id))["status"] == "sent"
    check_order(held, traffic.arrivals())
    assert check_bounded_repeats(traffic.arrivals()) == {}
    assert problem(await site.http.post(f"{path}/discard"))[:2] == (409, "already_ended")


async def test_discarding_cancels_what_came_before_and_lets_later_messages_go(site):
    key, token = await site.create_key("discarded", "send"), fcm_token()
    path = await hold_caller(site, "discarded", key)
    await site.register("held-user", fcm=token)
    requests = (
        push({"fcm": token}),
        push({"user": "held-user"}),
        push({"fcm": token}, ordering_key="k"),
    )
    message_ids = await site.send(*requests, **key)
    admin = "--key", site.http.headers["Authorization"].split()[1]
    shown = await site.pabal("holds", "discard", path.rpartition("/")[2], *admin, "--json")
    assert json.loads(shown.stdout)["ended_by"] == "tests"
    for message_id in message_ids:
        message = await site.timeline(message_id)
        assert (message["status"], message["reason"]) == ("cancelled", "discarded")
    assert site.received(token) == []
    [later] = await site.send(push({"fcm": token}), **key)
    assert (await site.timeline(later))["status"] == "sent"


async def test_the_bare_command_lists_holds_and_passes_its_options_on(site):
    admin = "--key", site.http.headers["Authorization"].split()[1]
    placed = await site.pabal("holds", *admin, "--json", "place", "--lane", "ad")
    hold = json.loads(placed.stdout)
    listed = await site.pabal("holds", *admin, "--json")
    assert json.loads(listed.stdout)["items"][0] == hold
    await post(site, f"/v1/holds/{hold['id']}/release")


@pytest.mark.parametrize("field", ["template", "caller", "campaign"])
async def test_a_hold_on_a_misspelt_name_is_refused(site, field):
    answer = await site.http.post("/v1/holds", json={field: "misspelt\0"})
    assert (answer.status_code, answer.json()["field"]) == (422, field)


async def test_a_hold_must_select_something(site):
    assert problem(await site.http.post("/v1/holds", json={"note": "all"}))[0] == 422


async def test_a_retrying_message_can_be_cancelled_and_a_sent_one_cannot(site):
    site.vendors.fcm.inject(faults.Throttle(retry_after=1, tokens={"doomed"}))
    [message_id] = await site.send(push({"fcm": "doomed"}))
    stranger = await site.create_key("stranger", "send")
    await until(lambda: site.received("doomed"))
    path = f"/v1/messages/{message_id}/cancel"
    await site.timeline(message_id, when=bool)
    assert (await site.http.post(path, headers=stranger)).status_code == 404
    await post(site, path)
    assert (await site.timeline(message_id))["status"] == "cancelled"

    sent = await site.fate(push({"fcm": fcm_token()}))
    answer = await site.http.post(f"/v1/messages/{sent['id']}/cancel")
    assert problem(answer)[:2] == (409, "already_final")


async def test_a_message_for_next_week_is_scheduled_and_cancelled_at_once(site):
    [message_id] = await site.send(push({"fcm": fcm_token()}, send_at=in_seconds(7 * 86_400)))
    message = await site.timeline(message_id, when=bool)
    assert (message["status"], message["final"]) == ("scheduled", False)
    for _ in range(2):
        cancelled = await post(site, f"/v1/messages/{message_id}/cancel")
        assert (cancelled["status"], cancelled["final"]) == ("cancelled", True)


async def are_parked(site, message_ids, count):
    async with open_store(site.settings) as store:
        query = select(waiting.c.id).where(waiting.c.message_id.in_(message_ids))
        read = store.database.run(Workload.SLOW_READS, lambda c: c.execute(query).all())
        return len(await read) == count


async def test_discarding_deletes_the_content_of_a_scheduled_or_long_retrying_message(site):
    key = await site.create_key("discarded-later", "send")
    site.vendors.fcm.inject(faults.Throttle(retry_after=3000, tokens={token := fcm_token()}))
    later = push({"fcm": fcm_token()}, send_at=in_seconds(86_400))
    message_ids = await site.send(later, push({"fcm": token}, ttl=7200), **key)
    kept = await site.send(later)
    await until(lambda: are_parked(site, message_ids + kept, 3))

    hold = await post(site, "/v1/holds", {"caller": "discarded-later"})
    await post(site, f"/v1/holds/{hold['id']}/discard")
    kept += await site.send(later, **key)

    await until(lambda: are_parked(site, message_ids, 0), timeout=20)
    for message_id in message_ids:
        message = await site.timeline(message_id)
        assert (message["status"], message["reason"]) == ("cancelled", "discarded")
    await until(lambda: are_parked(site, kept, 2))
    assert len(site.received(token)) == 1


async def test_cancelling_deletes_the_content_of_a_scheduled_or_long_retrying_message(site):
    site.vendors.fcm.inject(faults.Throttle(retry_after=3000, tokens={token := fcm_token()}))
    later = push({"fcm": fcm_token()}, send_at=in_seconds(86_400), keep_content=True)
    message_ids = await site.send(later, push({"fcm": token}, ttl=7200))
    await until(lambda: are_parked(site, message_ids, 2))

    for message_id in message_ids:
        await post(site, f"/v1/messages/{message_id}/cancel")

    await until(lambda: are_parked(site, message_ids, 0))
    for message_id in message_ids:
        message = await site.timeline(message_id)
        assert (message["status"], message.get("content")) == ("cancelled", None)
    assert len(site.received(token)) == 1


async def test_a_bad_send_at_is_refused(site):
    for fields, field in [
        ({"send_at": in_seconds(31 * 86_400)}, "send_at"),
        ({"send_at": "2027-03-01T09:00:00"}, "send_at"),
        ({"send_at": "0001-01-01T00:00:00+09:00"}, "send_at"),
        ({"send_at": in_seconds(60), "ordering_key": "k"}, "ordering_key"),
    ]:
        answer = await site.http.post("/v1/messages", json=push({"fcm": "t"}, **fields))
        assert problem(answer) == (422, "invalid_field", field)


async def test_scheduled_messages_outlive_a_crash_and_fire_once_with_several_processes(site):
    await site.stop()
    await site.start("--roles", "api,history")
    due, tokens = time.time() + 5, [fcm_token() for _ in range(100)]
    requests = [push({"fcm": token}, send_at=in_seconds(5), ttl=300) for token in tokens]
    *message_ids, cancelled = await site.send(*requests)
    await site.timeline(cancelled, when=bool)
    await post(site, f"/v1/messages/{cancelled}/cancel")
    await site.stop(signal.SIGKILL)
    await site.start("--workers", "2" if site.settings.kafka else "1")
    for message_id in message_ids:
        assert (await site.timeline(message_id))["status"] == "sent"
    assert (await site.timeline(cancelled))["status"] == "cancelled"
    assert [len(site.received(token)) for token in tokens] == [1] * 99 + [0]
    assert min(site.received(token)[0].at for token in tokens[:99]) >= due
    await site.stop()
    await site.start()
