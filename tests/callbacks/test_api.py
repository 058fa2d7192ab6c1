"""Status callbacks from a running platform."""

from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio
from standardwebhooks import Webhook, WebhookVerificationError

from pabal.simulator import faults
from tests.callbacks.receiver import open_receiver
from tests.delivery.intake.test_api import problem
from tests.support.site import apns_token, phone, push, text
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PROVIDERS = {"ios": {}, "solapi": {}}
PATH = "/v1/callbacks/tests"
TOMORROW = (datetime.now(UTC) + timedelta(days=1)).isoformat()
BAD_HOSTS = [
    "[abc]",
    "[:::]/hook",
    "",
    "u:p@a.test",
    "a.test:0",
    "a.test/a b",
    "a.test/#x",
    "a.test/\n",
    "a.test/주문",
]


@pytest_asyncio.fixture(loop_scope="module")
async def receiver(site):
    async with open_receiver() as receiver:
        answer = await site.http.put(PATH, json={"url": receiver.url})
        receiver.secret = answer.json()["secret"]
        yield receiver
        assert (await site.http.delete(PATH)).status_code == 204
        assert problem(await site.http.get(PATH)) == (404, "not_found", "caller")


async def hear(site, receiver):
    [message_id] = await site.send(push({"apns": apns_token()}))
    await until(lambda: receiver.statuses(message_id))
    return next(heard for heard in receiver.heard if heard.data["id"] == message_id)


async def test_a_caller_hears_of_its_own_messages_under_any_of_its_keys(site, receiver):
    dead, number = apns_token(), phone()
    site.vendors.apns.inject(faults.DeadTokens({dead}))
    await site.send(push({"apns": apns_token()}), **await site.create_key("stranger", "send"))
    ids = await site.send(
        push({"apns": apns_token()}, reference="order-1", keep_content=True),
        push({"apns": dead}),
        push({"user": "nobody"}),
        text(number),
        push({"apns": apns_token()}, send_at=TOMORROW),
        **await site.create_key("tests", "send"),
    )
    await site.timeline(ids[-1], when=bool)
    assert (await site.http.post(f"/v1/messages/{ids[-1]}/cancel")).is_success
    await until(lambda: sum(heard.data["final"] for heard in receiver.heard) == len(ids))

    events = [Webhook(receiver.secret).verify(h.body, h.headers) for h in receiver.heard]
    last = {event["data"].pop("id"): event["data"] for event in events}
    assert [tuple(last.pop(message_id).values()) for message_id in ids] == [
        ("sent", True, None, "order-1"),
        ("failed", True, "dead_address", None),
        ("suppressed", True, "no_device", None),
        ("delivered", True, None, None),
        ("cancelled", True, "cancelled", None),
    ]
    assert not last


async def test_a_secret_is_shown_once_and_overlaps_with_the_next(site, receiver):
    first = receiver.secret
    assert (await site.http.put(PATH, json={"url": receiver.url})).json()["secret"] is None
    second = (await site.http.post(f"{PATH}/rotate")).json()["secret"]
    heard = await hear(site, receiver)
    for secret in (first, second):
        assert Webhook(secret).verify(heard.body, heard.headers)["data"]["status"] == "sent"
    for path in (PATH, "/v1/callbacks", "/v1/audit"):
        assert "whsec_" not in (await site.http.get(path)).text
    assert (await site.http.get(PATH)).json()["old_secrets_until"]

    third = (await site.http.post(f"{PATH}/rotate?overlap=0")).json()["secret"]
    heard = await hear(site, receiver)
    Webhook(third).verify(heard.body, heard.headers)
    with pytest.raises(WebhookVerificationError):
        Webhook(second).verify(heard.body, heard.headers)
    assert "whsec_" not in site.log_file.read_text()


async def test_only_an_admin_sets_an_address_and_only_a_plain_one_for_a_real_caller(site):
    own, body = await site.create_key("tests", "send", "users"), {"url": "http://127.0.0.1:1"}
    for method, path in [
        ("PUT", PATH),
        ("GET", PATH),
        ("DELETE", PATH),
        ("POST", f"{PATH}/rotate"),
    ]:
        assert (await site.http.request(method, path, json=body, headers=own)).status_code == 403
    for url in ["a.test", "ftp://a.test", *(f"https://{rest}" for rest in BAD_HOSTS)]:
        assert problem(await site.http.put(PATH, json={"url": url})) == (
            422,
            "invalid_field",
            "url",
        )
    assert problem(await site.http.put(f"{PATH}-typo", json=body)) == (404, "not_found", "caller")
    assert problem(await site.http.post(f"{PATH}/rotate")) == (404, "not_found", "caller")
