"""A delivery that has waited goes only to an address that is still its user's."""

import secrets
import time

import pytest

from pabal.simulator import faults
from tests.holds.test_api import hold_caller, is_held, post
from tests.support.guarantees import arrivals_of
from tests.support.right_recipient import Ownership, check_right_recipient
from tests.support.site import fcm_token, phone, push, text
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PROVIDERS = {"android": {}, "solapi": {}, "mail": {}}
BULK = "attempts = 100"


@pytest.fixture
def user():
    return f"user-{secrets.token_hex(4)}"


async def change(site, method, path, body=None):
    answer = await site.http.request(method, path, json=body)
    assert answer.is_success, answer.text


def has_attempts(message):
    return any(delivery["attempts"] for delivery in message["deliveries"])


async def give_to_another_user(site, user, token):
    await site.register(f"not-{user}", fcm=token)


async def sign_out(site, user, token):
    await change(site, "DELETE", f"/v1/users/{user}/devices", {"fcm": token})


@pytest.mark.parametrize("ordering", [{}, {"ordering_key": "k"}], ids=["unordered", "ordered"])
@pytest.mark.parametrize("take_away", [give_to_another_user, sign_out])
async def test_a_retried_push_stops_when_its_device_leaves_the_user(
    site, user, take_away, ordering
):
    token = fcm_token()
    await site.register(user, fcm=token)
    site.vendors.fcm.inject(faults.Answer(status=503, tokens={token}))
    [message_id] = await site.send(push({"user": user}, n=user, lane="bulk", **ordering))
    await site.timeline(message_id, when=has_attempts)
    await take_away(site, user, token)
    owned = Ownership(user, token, until=time.time())

    message = await site.timeline(message_id)
    assert (message["status"], message["reason"]) == ("suppressed", "device_removed")
    check_right_recipient({user: user}, arrivals_of(site.received(token)), [owned], slack=10)


async def test_a_retried_push_stops_when_its_user_is_erased(site, user):
    token = fcm_token()
    await site.register(user, fcm=token)
    site.vendors.fcm.inject(faults.Answer(status=503, tokens={token}))
    [message_id] = await site.send(push({"user": user}, lane="bulk"))
    await site.timeline(message_id, when=has_attempts)
    before = await site.metric("pabal_deliveries_ended_total", reason="device_removed")
    await change(site, "DELETE", f"/v1/users/{user}")

    async def is_stopped():  # Its timeline went with the user.
        return await site.metric("pabal_deliveries_ended_total", reason="device_removed") > before

    await until(is_stopped)
    assert not any(each.accepted for each in site.received(token))


async def test_a_push_that_loses_its_device_falls_back_to_its_own_user(site, user):
    token, number = fcm_token(), phone()
    await site.register(user, fcm=token)
    await change(site, "PUT", f"/v1/users/{user}", {"phone": number})
    site.vendors.fcm.inject(faults.Answer(status=503, tokens={token}))
    [message_id] = await site.send(push({"user": user}, lane="bulk", fallback=["sms"]))
    await site.timeline(message_id, when=has_attempts)
    await give_to_another_user(site, user, token)
    assert (await site.timeline(message_id))["status"] == "delivered"
    assert len(site.received(number)) == 1


async def test_a_released_hold_sends_to_the_addresses_that_the_user_has_now(site, user):
    key = await site.create_key(user, "send")
    kept, lost, old_number, new_number = fcm_token(), fcm_token(), phone(), phone()
    old_email, new_email = f"old-{user}@example.com", f"new-{user}@example.com"
    for token in (kept, lost):
        await site.register(user, fcm=token)
    for name in (user, f"emptied-{user}"):
        await change(site, "PUT", f"/v1/users/{name}", {"phone": old_number, "email": old_email})
    hold = await hold_caller(site, user, key)
    email = {"channel": "email", "to": [{"user": user}], "title": "Receipt", "body": "Paid"}
    to_emptied = text({"user": f"emptied-{user}"})
    held = await site.send(push({"user": user}), text({"user": user}), email, to_emptied, **key)
    for message_id in held:
        await site.timeline(message_id, when=is_held)

    await give_to_another_user(site, user, lost)
    await change(site, "PUT", f"/v1/users/{user}", {"phone": new_number, "email": new_email})
    await change(site, "PUT", f"/v1/users/emptied-{user}", {})
    await post(site, f"{hold}/release")

    ended = [await site.timeline(message_id) for message_id in held]
    assert [message["status"] for message in ended] == ["sent", "delivered", "sent", "suppressed"]
    assert ended[3]["reason"] == "no_address"
    addresses = kept, new_number, new_email, lost, old_number, old_email
    assert [len(site.received(address)) for address in addresses] == [1, 1, 1, 0, 0, 0]


async def test_a_replayed_dead_letter_does_not_reach_the_devices_next_owner(site, user):
    token = fcm_token()
    await site.register(user, fcm=token)
    site.vendors.fcm.inject(faults.Answer(status=503, tokens={token}))
    dead = await site.fate(push({"user": user}))
    assert dead["reason"] == "out_of_attempts"
    site.vendors.fcm.heal()
    await give_to_another_user(site, user, token)

    async def replay():
        return (await post(site, "/v1/dead-letters/replay", {"message": dead["id"]}))["total"]

    await until(replay)
    message = await site.timeline(dead["id"], lambda m: len(m["deliveries"]) == 2 and m["final"])
    assert message["deliveries"][1]["reason"] == "device_removed"
    assert not any(each.accepted for each in site.received(token))
