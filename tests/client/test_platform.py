"""Both clients against a running platform."""

import asyncio
import csv
import inspect
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio

from pabal.client import (
    AsyncClient,
    BulkStopped,
    Client,
    Conflict,
    InvalidRequest,
    NotFinal,
    NotFound,
    User,
)
from tests.callbacks.receiver import Reply, open_receiver
from tests.support.site import fcm_token
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")


class Either:
    """Lets one test await both clients. The simulators need this loop to go on."""

    def __init__(self, client):
        self._client = client

    def __getattr__(self, name):
        method = getattr(self._client, name)
        if inspect.iscoroutinefunction(method):
            return method
        return lambda *args, **kwargs: asyncio.to_thread(method, *args, **kwargs)

    async def search(self, **filters):
        found = self._client.search(**filters)
        if inspect.isasyncgen(found):
            return [message async for message in found]
        return await asyncio.to_thread(list, found)


@pytest_asyncio.fixture(loop_scope="module")
async def proxy(site):
    """Passes requests on, and loses the answers for which `losses` holds a true value."""

    async def forward(heard):
        headers = {name: value.encode() for name, value in heard.headers.items()}
        answer = await site.http.request(
            heard.method, heard.path, content=heard.body, headers=headers
        )
        if proxy.losses and proxy.losses.pop(0):
            return None
        answer.headers.pop("transfer-encoding", None)  # The body is passed on whole.
        return Reply(answer.status_code, dict(answer.headers), answer.content)

    async with open_receiver() as proxy:
        proxy.answer, proxy.losses = forward, []
        yield proxy


@pytest_asyncio.fixture(loop_scope="module", params=[Client, AsyncClient])
async def client(request, site, proxy):
    client = Either(request.param(proxy.url, site.key))
    yield client
    await (client.close if request.param is Client else client.aclose)()


async def test_lost_answers_send_once(site, proxy, client):
    token, proxy.losses = fcm_token(), [True, True]
    sent = await client.send("push", {"fcm": token}, body="Hi", ordering_key="one")
    assert len(proxy.heard) == 3
    await client.wait(await client.send("push", {"fcm": token}, body="Last", ordering_key="one"))
    message = await client.wait(sent)
    assert (message.status, len(site.received(token))) == ("sent", 2)
    assert message.deliveries[0].attempts[0].at >= message.accepted_at
    with pytest.raises(Conflict):
        await client.cancel(sent)


async def test_a_bulk_send_names_its_bad_row_and_can_be_repeated_whole(
    site, proxy, client, unique_name, monkeypatch
):
    monkeypatch.setattr("pabal.client.bulk.MAX_RECIPIENTS", 50)
    tokens = [fcm_token() for _ in range(120)]

    def send(tokens):
        options = {"body": "Hi", "reference": unique_name, "idempotency_key": f"주문 {unique_name}"}
        return client.send_to_all("push", ({"fcm": t} for t in tokens), lane="bulk", **options)

    proxy.losses = [True]
    with pytest.raises(BulkStopped, match="50 accepted, at recipient 73") as caught:
        await send([*tokens[:73], "", *tokens[74:]])
    assert (caught.value.doubtful, caught.value.__cause__.code) == (0, "invalid_field")
    ids = await send(tokens)
    assert ids[:50] == caught.value.ids
    with pytest.raises(BulkStopped, match=r"100 accepted.*idempotency_key_reused"):
        await send([*tokens, fcm_token()])

    async def all_sent():
        found = await client.search(reference=unique_name, status="sent")
        return sorted(message.id for message in found) == sorted(ids)

    await until(all_sent)
    assert [len(site.received(token)) for token in tokens] == [1] * 120


async def test_the_async_client_takes_async_iterables(site):
    async def each(*items):
        for item in items:
            yield item

    to = each({"user": "a"}, {"user": "b"})
    requests = each({"channel": "push", "lane": "bulk", "body": "Hi", "to": to})
    async with AsyncClient(site.url, site.key) as client:
        ids = await client.send_many(requests)
        assert [(await client.get(one)).to for one in ids] == [{"user": "a"}, {"user": "b"}]


async def test_waiting_ends_and_a_scheduled_message_is_cancelled(proxy, client):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    later = await client.send("push", {"user": "u"}, body="Hi", send_at=tomorrow)
    assert (await client.get(later)).status == "scheduled"
    with pytest.raises(NotFinal) as caught:
        await client.wait(later, timeout=0.1)
    assert caught.value.message.id == later
    proxy.losses = [True]
    assert (await client.cancel(later)).status == "cancelled"
    with pytest.raises(InvalidRequest) as refused:
        await client.send("push", {"user": "u"}, body="Hi", send_at=tomorrow.replace(tzinfo=None))
    assert (refused.value.code, refused.value.field) == ("invalid_field", "send_at")


@pytest.mark.parametrize("user", ["..", "팀/a b?c#d%2F"])
async def test_users_devices_and_consent_take_any_id(site, user):
    async with AsyncClient(site.url, site.key) as client:
        stored = await client.put_user(user, phone="010-2000-0090")
        assert await client.get_user(user) == stored == User("+821020000090", None, None, None)
        token = fcm_token()
        await client.register_device(user, fcm=token)
        assert [device.kind for device in await client.devices(user)] == ["fcm"]
        sent = await client.send("push", {"user": user}, body="Hi")
        assert (await client.wait(sent)).status == "sent"
        await client.remove_device(user, fcm=token)
        assert await client.devices(user) == []

        consent = await client.put_consent({"user": user}, "sms", ads=True, source="signup")
        assert (consent.ads, consent.night, consent.source) == (True, False, "signup")
        assert await client.consents({"user": user}) == [consent]
        page = await client.consent_feed(limit=1000)
        while not any(change.to == {"user": user} for change in page.items):
            page = await client.consent_feed(page.next, limit=1000)
            assert page.items
        assert (page.items[-1].source, page.items[-1].at) == ("signup", consent.at)
        await client.delete_user(user)
        with pytest.raises(NotFound):
            await client.get_user(user)


async def test_consents_are_imported_in_batches_and_a_bad_one_is_placed(client, unique_name):
    said = {"channel": "sms", "ads": True, "at": datetime(2020, 1, 1, tzinfo=UTC)}
    records = [{"to": {"user": f"{unique_name}-{n}"}, **said} for n in range(1002)]
    with pytest.raises(InvalidRequest, match=r"items\[0\] is record 1,000") as caught:
        await client.import_consents([*records, {"to": {"phone": "010"}, **said}])
    assert caught.value.field == "items[2].to.phone"
    imported = await client.import_consents(iter(records))
    assert (imported.received, imported.applied) == (1002, 2)
    assert [consent.source for consent in await client.consents(records[-1]["to"])] == ["import"]


async def test_templates(client, unique_name):
    first = await client.put_template(unique_name, body="Hi #{name}")
    second = await client.put_template(unique_name, body="Bye #{name}")
    assert (first.variables, second.version) == (["name"], 2)
    assert await client.get_template(unique_name, version=1) == first
    assert second in await client.templates()
    assert (await client.preview_template(unique_name, {"name": "민지"})).body == "Bye 민지"
    assert await client.list_draft_variables(unique_name, {"body": "#{a} #{b}"}) == ["a", "b"]


async def test_a_campaign_to_an_audience_is_tested_sent_and_opened(
    site, proxy, client, unique_name
):
    user, token, group = unique_name, fcm_token(), {"attributes": {"group": unique_name}}
    await client.import_users([{"user": user, "devices": [{"fcm": token}], **group}])
    await client.import_users([{"user": f"{user}-bare", **group}])
    fields = {"lane": "bulk", "audience": group, "body": "Lunch"}
    proxy.losses = [True]
    campaign = await client.create_campaign("push", **fields)
    listed = (await client.list_campaigns()).items
    assert [each.id for each in listed if each.audience == group] == [campaign.id]
    forecast = campaign.report.forecast
    assert (campaign.state, forecast.now, forecast.never) == ("ready", 1, {"no_device": 1})
    [trial] = await client.send_campaign_test(campaign.id, [user])
    assert (await client.wait(trial)).status == "sent"

    async def finished():
        now = await client.get_campaign(campaign.id)
        return now.state == "finished" and now

    await client.start_campaign(campaign.id)
    outcomes = (await until(finished)).outcomes
    assert {(each.reason, each.count) for each in outcomes} == {(None, 1), ("no_device", 1)}
    for _ in range(2):
        await client.report_opened(site.received(token)[1].payload["message"]["data"]["pabal_id"])
    assert (await finished()).opened == 1
    rows = csv.DictReader((await client.export_campaign(campaign.id)).splitlines())
    statuses = {row["recipient"]: row["status"] for row in rows}
    assert statuses == {user: "sent", f"{user}-bare": "suppressed"}

    repeat = await client.create_campaign("push", **fields)
    with pytest.raises(Conflict, match="send_again"):
        await client.start_campaign(repeat.id)
    assert (await client.start_campaign(repeat.id, send_again=True)).started_at


async def test_a_campaign_to_a_file_is_paused_resumed_and_cancelled(client, unique_name):
    fields = {"lane": "bulk", "body": "Hi", "send_at": datetime.now(UTC) + timedelta(hours=1)}
    campaign, spare = [await client.create_campaign("push", **fields) for _ in range(2)]
    checked = await client.upload_campaign_file(campaign.id, f"user\n{unique_name}\n".encode())
    assert (checked.state, checked.report.recipients) == ("ready", 1)
    actions = "start", "pause", "resume", "cancel"
    states = [(await getattr(client, f"{each}_campaign")(campaign.id)).state for each in actions]
    assert states == ["scheduled", "paused", "scheduled", "cancelled"]
    await client.delete_campaign(spare.id)
    with pytest.raises(NotFound):
        await client.get_campaign(spare.id)
