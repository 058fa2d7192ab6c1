"""The stage on a real store, against receivers that misbehave."""

import asyncio
import itertools
import ssl
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trustme
from msgspec import json
from prometheus_client import REGISTRY

from pabal.callbacks.changes import ChangedMessages, ChangeNotifier
from pabal.callbacks.payload import new_secret
from pabal.callbacks.stage import CallbackStage
from pabal.domain.event_columns import EventColumns
from pabal.domain.events import AcceptedMessage, DeliveryEvent, Status
from pabal.domain.ids import message_id
from pabal.framework.topics import Topics
from pabal.infra.periodic import PeriodicTask
from pabal.providers.http import Transport
from pabal.settings.callbacks import CallbackSettings
from tests.callbacks.receiver import open_receiver
from tests.support.events import make_event
from tests.support.waiting import until

pytestmark = pytest.mark.parametrize("location", ["sqlite"], indirect=True)
_serials = itertools.count()


def accepted(caller="orders"):
    new_id = message_id(time.time_ns() // 1_000_000, next(_serials))
    return AcceptedMessage(
        id=new_id,
        caller=caller,
        app="default",
        channel="push",
        lane="bulk",
        kind="user",
        to="u-1",
        expires_at=9e9,
    )


def step(message, status="sent", final=True, **fields):
    return make_event(
        message.id, 1, time.time(), Status(status), final, caller=message.caller, **fields
    )


class Rig:
    def __init__(self, store, settings):
        self.store = store
        self.stage = CallbackStage(settings, store.database)

    async def call_back(self, url, caller="orders"):
        await self.store.callbacks.put(caller, url, new_secret(), "admin", time.time())

    async def record(self, messages, steps):
        """What the history stage does."""
        await self.store.history.write(messages, steps)
        wiring = SimpleNamespace(
            topics=Topics("t"), backends=SimpleNamespace(database=self.store.database)
        )
        records = await ChangeNotifier(wiring)(EventColumns.of(DeliveryEvent, steps))
        for record in records:
            await self.stage.handle(
                [SimpleNamespace(value=json.decode(record.value, type=ChangedMessages))]
            )
        return records

    async def send(self, count=1, caller="orders"):
        messages = [accepted(caller) for _ in range(count)]
        await self.record(messages, list(map(step, messages)))
        return messages

    async def caught_up(self, caller="orders"):
        async def none_waits():
            return not await self.store.callbacks.waiting(caller)

        await until(none_waits)

    async def fails_with(self, failure):
        async def failed():
            return (await self.store.callbacks.all())[0].last_failure == failure

        await until(failed)


@asynccontextmanager
async def open_rig(store, **settings):
    rig = Rig(store, CallbackSettings(first_delay=0.01, **settings))
    poller = PeriodicTask("callbacks.poll", 0.02, rig.stage.poll)
    polling = asyncio.create_task(poller.run())
    try:
        yield rig
    finally:
        poller.stop()
        await polling
        await rig.stage.close()


@pytest.fixture
async def rig(store, receiver):
    async with open_rig(store, time_limit=120) as rig:
        await rig.call_back(f"{receiver.url}/hook?team=a%20b")
        yield rig


async def test_a_caller_with_no_callback_and_a_step_with_no_news_make_no_record(rig):
    stranger, ours = accepted("stranger"), accepted()
    assert await rig.record([stranger, ours], [step(stranger), step(ours, "retrying", False)]) == []


async def test_replays_are_absorbed_and_a_late_one_cannot_turn_sent_into_expired(rig, receiver):
    [message] = await rig.send()
    await rig.caught_up()
    await rig.record([message], [step(message), step(message, "expired", reason="ttl_elapsed")])
    await rig.caught_up()
    assert receiver.statuses(message.id) == [("sent", True)]
    assert receiver.heard[0].path == "/hook?team=a%20b"


async def test_a_step_that_overtakes_its_message_is_told_once_the_message_is_there(rig, receiver):
    message = accepted()
    await rig.record([], [step(message)])
    await rig.send()
    await until(lambda: receiver.heard)
    await rig.record([message], [])
    await rig.caught_up()
    assert receiver.statuses(message.id) == [("sent", True)]


async def test_later_news_waits_for_the_request_in_flight(rig, receiver):
    released, message = receiver.hang(), accepted()
    await rig.record([message], [step(message, final=False)])
    await until(lambda: receiver.heard)
    receiver.answer_with(200)
    await rig.record([], [step(message, "delivered", receipt=True)])
    [other] = await rig.send()
    await until(lambda: receiver.statuses(other.id))
    assert receiver.statuses(message.id) == [("sent", False)]
    released.set()
    await rig.caught_up()
    assert receiver.statuses(message.id) == [("sent", False), ("delivered", True)]


async def test_failures_are_retried_with_one_id_and_no_redirect_is_followed(rig, receiver):
    async def hang_up(_):
        return None

    async with open_receiver() as elsewhere:
        receiver.answer_with(307, {"location": elsewhere.url})
        await rig.send()
        await rig.fails_with("http_307")
        receiver.answer = hang_up
        await rig.fails_with("connection_lost")
        receiver.answer_with(200)
        await rig.caught_up()
        assert not elsewhere.heard
    assert len(receiver.heard) >= 3
    assert len({(heard.headers["webhook-id"], heard.body) for heard in receiver.heard}) == 1


async def test_a_callback_that_is_given_up_is_counted_and_logged(store, receiver, caplog):
    receiver.answer_with(500)
    async with open_rig(store, give_up_after=1) as rig:
        await rig.call_back(receiver.url, "deaf")
        await rig.send(3, "deaf")

        async def counted():
            await rig.stage.give_up()
            labels = {"caller": "deaf", "result": "given_up"}
            return REGISTRY.get_sample_value("pabal_callbacks_total", labels)

        assert await until(counted) == 3
    [logged] = [record for record in caplog.records if record.msg == "callbacks were given up"]
    assert (logged.caller, logged.count) == ("deaf", 3)


async def test_retry_after_is_honoured(rig, receiver):
    receiver.answer_with(429, {"retry-after": 600})
    await rig.send()
    await rig.fails_with("http_429")
    callers = rig.store.callbacks.callers
    assert [await callers(time.time() + wait) for wait in (400, 601)] == [set(), {"orders"}]


async def test_a_hung_and_a_failing_receiver_with_backlogs_delay_nobody_else(rig, receiver):
    async with open_receiver() as hung, open_receiver() as failing:
        hung.hang()
        failing.answer_with(500)
        for name, bad in (("hung", hung), ("failing", failing)):
            await rig.call_back(bad.url, name)
            await rig.send(2000, name)
        await until(lambda: hung.heard and failing.heard)
        messages = await rig.send(200)
        await rig.caught_up()
        assert sorted(heard.data["id"] for heard in receiver.heard) == [m.id for m in messages]
        assert len(hung.heard) <= 32
        assert await rig.store.callbacks.waiting("hung") == 2000


async def test_a_request_ends_at_the_time_limit_and_the_backlog_follows_a_new_address(
    store, receiver
):
    async with open_rig(store, time_limit=0.3) as rig, open_receiver() as hung:
        hung.hang()
        await rig.call_back(hung.url)
        [message] = await rig.send()
        await rig.fails_with("timeout")
        await rig.call_back(f"{receiver.url}?bare")
        await rig.caught_up()
    assert receiver.statuses(message.id)[0] == ("sent", True)
    assert receiver.heard[0].path == "/?bare"


async def test_a_request_that_leaves_at_the_last_moment_still_has_the_whole_time_limit(
    rig, monkeypatch
):
    post, time_left = Transport.post, []

    def watched(*args, deadline, expires_at, headers):
        time_left.append(deadline - time.monotonic() - (expires_at - time.time()))
        return post(*args, deadline, expires_at, headers)

    monkeypatch.setattr(Transport, "post", watched)
    await rig.send()
    await rig.caught_up()
    assert time_left == [pytest.approx(120, abs=10)]


async def test_a_certificate_must_be_trusted(store, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    async with open_receiver(context) as receiver:
        async with open_rig(store) as rig:
            await rig.call_back(receiver.url)
            await rig.send()
            await rig.fails_with("untrusted_certificate")
        assert not receiver.heard
        async with open_rig(store, ca_file=tmp_path / "ca.pem") as rig:
            await rig.caught_up()
        assert len(receiver.heard) == 1
