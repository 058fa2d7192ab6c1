"""Other ways to send the same push: `python -m benchmarks.peers NAME PROVIDERS_JSON COUNT`."""

import asyncio
import gc
import json
import os
import ssl
import sys
import warnings
from base64 import urlsafe_b64encode
from hashlib import shake_128
from pathlib import Path

import uvloop

TITLE, BODY, DATA, TTL = "Order update", "Your rider is on the way", {"order": "123"}, 3600
IN_FLIGHT = 2000


def fcm_token(n):
    """As long and as random as a real one, and always the same for one `n`."""
    noise = urlsafe_b64encode(shake_128(b"fcm %d" % n).digest(117)).decode()
    return f"{noise[:22]}:APA91b{noise[22:]}"


def apns_token(n):
    return shake_128(b"apns %d" % n).hexdigest(32)


def own_text(n):
    order = shake_128(b"order %d" % n).hexdigest(5).upper()
    return f"주문 {order}, {n % 89 * 500 + 9000:,}원: 라이더가 {n % 37 + 5}분 뒤에 도착해요"


def _firebase_app(table):
    import firebase_admin
    from firebase_admin import messaging

    os.environ["REQUESTS_CA_BUNDLE"] = os.environ["SSL_CERT_FILE"] = table["ca_file"]
    messaging._MessagingService.FCM_URL = table["url"] + "/v1/projects/{0}/messages:send"
    return firebase_admin.initialize_app(
        firebase_admin.credentials.Certificate(table["credentials_file"])
    )


async def firebase_admin(providers, count):
    from firebase_admin import messaging

    warnings.simplefilter("ignore", DeprecationWarning)
    _firebase_app(providers["android"])
    for start in range(0, count, 500):  # The most that one call takes.
        messages = [
            messaging.Message(
                token=fcm_token(n),
                notification=messaging.Notification(TITLE, BODY),
                data=DATA,
                android=messaging.AndroidConfig(ttl=TTL),
            )
            for n in range(start, start + 500)
        ]
        await messaging.send_each_async(messages)


async def aioapns(providers, count):
    import aioapns

    table, protocol = providers["ios"], aioapns.connection.APNsProductionClientProtocol
    protocol.APNS_SERVER, protocol.APNS_PORT = "127.0.0.1", int(table["url"].rpartition(":")[2])
    context = ssl.create_default_context(cafile=table["ca_file"])
    context.set_alpn_protocols(["h2"])
    client = aioapns.APNs(
        key=Path(table["key_file"]).read_text(),
        key_id=table["key_id"],
        team_id=table["team_id"],
        topic=table["bundle_id"],
        ssl_context=context,
        max_connections=10,
    )

    async def work(numbers):
        for n in numbers:
            payload = {"aps": {"alert": {"title": TITLE, "body": BODY}}, **DATA}
            request = aioapns.NotificationRequest(
                apns_token(n), payload, time_to_live=TTL, push_type=aioapns.PushType.ALERT
            )
            await client.send_notification(request)

    await work([0])  # It learns the limit of streams from its first connection.
    await asyncio.gather(*map(work, [iter(range(1, count))] * 500))


async def pushy(providers, count):
    """Replaces this process with Java, so that whoever watches it sees pushy's CPU."""
    from tests.support.java import classpath

    here, table = Path(__file__).parent, providers["ios"]
    jars = classpath(here.parent / "tests/providers/pushy/pom.xml")
    names = "url", "ca_file", "key_file", "team_id", "key_id", "bundle_id"
    payload = json.dumps({"aps": {"alert": {"title": TITLE, "body": BODY}}, **DATA})
    arguments = [*map(table.get, names), payload, str(count), str(IN_FLIGHT)]
    os.execvp("java", ["java", "-cp", jars, here / "PushySender.java", *arguments])


async def bare_pycurl(providers, count):
    """The floor: one fixed request, with no queue, no marks and no look at the answer."""
    import pycurl

    table = providers["android"]
    app = _firebase_app(table)
    token = app.credential.get_access_token().access_token
    message = {"notification": {"title": TITLE, "body": BODY}, "android": {"ttl": f"{TTL}s"}}
    options = {
        pycurl.URL: f"{table['url']}/v1/projects/{app.project_id}/messages:send",
        pycurl.CAINFO: table["ca_file"],
        pycurl.CAPATH: None,
        pycurl.PIPEWAIT: 1,
        pycurl.HTTPHEADER: [f"authorization: Bearer {token}", "content-type: application/json"],
        pycurl.POSTFIELDS: json.dumps({"message": message | {"token": fcm_token(0), "data": DATA}}),
        pycurl.WRITEFUNCTION: len,
        pycurl.NOSIGNAL: 1,
        pycurl.PROXY: "",
        pycurl.UPLOAD_BUFFERSIZE: 16 << 10,
    }

    async def work(numbers):
        handle = pycurl.Curl()
        for option, value in options.items():
            handle.setopt(option, value)
        for _ in numbers:
            await multi.add_handle(handle)

    async with pycurl.AsyncCurlMulti() as multi:
        await work([0])
        await asyncio.gather(*map(work, [iter(range(1, count))] * IN_FLIGHT))


if __name__ == "__main__":
    name, providers, count = sys.argv[1:]
    gc.set_threshold(50_000, 20, 100)  # As Pabal has it.
    uvloop.run(globals()[name](json.loads(providers), int(count)))
