"""Clients that others wrote against the real vendors agree with the simulators."""

import asyncio
import ssl

import aioapns
import firebase_admin
import pytest
from firebase_admin import exceptions, messaging

from pabal.simulator import faults
from tests.simulator.peer import DEVICE
from tests.support.guarantees import arrivals_of
from tests.support.waiting import until

# The SDK prefers `fid`, but senders still hold registration tokens.
pytestmark = pytest.mark.filterwarnings("ignore:Message.token is deprecated")


@pytest.fixture
async def firebase(simulators, monkeypatch):
    settings = simulators.providers()["android"]
    for variable in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.setenv(variable, settings["ca_file"])
    url = settings["url"] + "/v1/projects/{0}/messages:send"
    monkeypatch.setattr(messaging._MessagingService, "FCM_URL", url)
    certificate = firebase_admin.credentials.Certificate(settings["credentials_file"])
    app = firebase_admin.initialize_app(certificate, {"httpTimeout": 30})
    # The SDK blocks to fetch an access token, which would stop the loop that serves it.
    await asyncio.to_thread(certificate.get_access_token)
    yield app
    await messaging._get_messaging_service(app)._async_client.aclose()
    await asyncio.to_thread(firebase_admin.delete_app, app)


def message(token="token-1", n="1"):
    notification = messaging.AndroidNotification(
        tag="t", channel_id="orders", priority="max", vibrate_timings_millis=[100, 250]
    )
    return messaging.Message(
        token=token,
        data={"n": n},
        notification=messaging.Notification("배달 시작", "Your rider is on the way"),
        android=messaging.AndroidConfig("k", "high", ttl=600, notification=notification),
        apns=messaging.APNSConfig({"apns-priority": "10"}, messaging.APNSPayload(messaging.Aps())),
    )


async def send(one):
    return await asyncio.to_thread(messaging.send, one)


async def test_firebase_admin_sends_over_http_1(simulators, firebase):
    assert (await send(message())).startswith("projects/pabal-simulator/messages/")
    (arrival,) = arrivals_of(simulators.fcm.received)
    assert (arrival.n, arrival.token, arrival.kept_until) == ("1", "token-1", arrival.at + 600)


async def test_firebase_admin_sends_a_batch_over_http_2(simulators, firebase):
    simulators.fcm.inject(faults.DeadTokens({"token-7"}))
    batch = await messaging.send_each_async([message(f"token-{n}") for n in range(150)])
    assert batch.success_count == 149
    assert isinstance(batch.responses[7].exception, messaging.UnregisteredError)
    assert all(push.stream % 2 for push in simulators.fcm.received)


async def test_firebase_admin_maps_each_error_to_its_exception(simulators, firebase):
    for fault, exception in [
        (faults.DeadTokens({"token-1"}), messaging.UnregisteredError),
        (faults.Throttle(), messaging.QuotaExceededError),
        (faults.Answer(403, "SENDER_ID_MISMATCH"), messaging.SenderIdMismatchError),
        (faults.Answer(401, "THIRD_PARTY_AUTH_ERROR"), messaging.ThirdPartyAuthError),
        (faults.Answer(403), exceptions.PermissionDeniedError),
        (faults.Answer(502, html="<h1>Bad Gateway</h1>"), exceptions.UnknownError),
    ]:
        simulators.fcm.inject(fault)
        with pytest.raises(exception):
            await send(message())
        simulators.fcm.heal()
    with pytest.raises(exceptions.InvalidArgumentError, match="Invalid data payload key: from"):
        await send(messaging.Message(fid="installation", data={"from": "me"}))


async def test_firebase_admin_recovers_from_expiry_a_503_and_a_closed_connection(
    simulators, firebase
):
    for fault in [
        faults.ExpireCredentials(),
        faults.Answer(503, "UNAVAILABLE", count=1),
        faults.GoAwayAfterReading(processed=True, count=1),
    ]:
        simulators.fcm.inject(fault)
        await send(message())
    await send(message())
    record = simulators.fcm.received
    assert [push.status for push in record] == [401, 200, 503, 200, 200, 200]
    assert record[-1].connection > record[-2].connection
    assert simulators.fcm.counts.token_exchanges == 2


async def test_aioapns_sends_and_reads_refusals(simulators, credentials, monkeypatch):
    protocol = aioapns.connection.APNsProductionClientProtocol
    monkeypatch.setattr(protocol, "APNS_SERVER", "127.0.0.1")
    monkeypatch.setattr(protocol, "APNS_PORT", simulators.apns.port)
    settings = simulators.providers()["ios"]
    context = ssl.create_default_context(cafile=settings["ca_file"])
    context.set_alpn_protocols(["h2"])
    client = aioapns.APNs(
        key=credentials.apns_key_file.read_text(),
        key_id=settings["key_id"],
        team_id=settings["team_id"],
        topic=settings["bundle_id"],
        ssl_context=context,
    )

    async def push(device):
        request = aioapns.NotificationRequest(
            device,
            {"aps": {"alert": "배달 시작"}},
            time_to_live=60,
            push_type=aioapns.PushType.ALERT,
        )
        result = await client.send_notification(request)
        return result.status, result.description, result.timestamp

    simulators.apns.inject(faults.DeadTokens({"dead" * 16}, at=1_700_000_000.5))
    assert await push("dead" * 16) == ("410", "Unregistered", 1_700_000_000_500)
    assert await push("not-hex") == ("400", "BadDeviceToken", None)
    assert set(await asyncio.gather(*(push(DEVICE) for _ in range(200)))) == {("200", None, None)}
    client.pool.close()
    await until(lambda: not client.pool.connections)
