"""Plain requests to the text vendors, and a webhook that keeps what it is sent."""

import asyncio
import hmac
import ssl
import time
import uuid
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta, timezone
from types import SimpleNamespace

import httpx

from pabal.simulator import Simulators

SKT, KT, LGU = "01012340001", "01012340005", "01012340009"
SENDER = "0215881234"


def e164(number):
    return "+82" + number[1:]


def korean_time(offset=0):
    return datetime.fromtimestamp(time.time() + offset, timezone(timedelta(hours=9)))


class Senders:
    def __init__(self, simulators):
        self.settings = simulators.providers(*Simulators.ALL)
        self.tls = ssl.create_default_context(cafile=simulators.credentials.ca_file)
        self.http = httpx.AsyncClient(verify=self.tls, trust_env=False, http2=True, timeout=60)

    def solapi_header(self, skew=0, salt=None, **changes):
        settings = self.settings["solapi"] | changes
        date, salt = korean_time(skew).isoformat(), salt or uuid.uuid4().hex
        mac = hmac.digest(settings["api_secret"].encode(), (date + salt).encode(), "sha256").hex()
        fields = f"apiKey={settings['api_key']}, date={date}, salt={salt}, signature={mac}"
        return {"authorization": f"HMAC-SHA256 {fields}"}

    async def solapi(self, *messages, headers=None, **options):
        """A message is a number, or the fields that differ from a good SMS."""
        changes = [{"to": one} if isinstance(one, str) else one for one in messages]
        good = {"to": SKT, "from": SENDER, "text": "안녕 [n=1]"}
        return await self.http.post(
            self.settings["solapi"]["url"] + "/messages/v4/send-many/detail",
            json={"messages": [good | one for one in changes], **options},
            headers=headers or self.solapi_header(),
        )

    async def solapi_list(self, **query):
        url = self.settings["solapi"]["url"] + "/messages/v4/list"
        return (await self.http.get(url, params=query, headers=self.solapi_header())).json()

    async def nhn(self, product, route, body=None, headers=(), **query):
        settings = self.settings["nhn"]
        if product == "sms":
            root, secret = f"sms/v3.0/appKeys/{settings['app_key']}", settings["secret_key"]
        else:
            root = f"alimtalk/v2.3/appkeys/{settings['alimtalk_app_key']}"
            secret = settings["alimtalk_secret_key"]
        response = await self.http.request(
            "GET" if body is None else "POST",
            f"{settings['url']}/{root}/{route}",
            json=body,
            params=query,
            headers={"x-secret-key": secret, **dict(headers)},
        )
        assert response.status_code == 200
        return response.json()

    async def nhn_sms(self, *numbers, route="sender/sms", **fields):
        recipients = [{"recipientNo": one, "recipientGroupingKey": f"k{one}"} for one in numbers]
        body = {"body": "안녕 [n=1]", "sendNo": SENDER, "recipientList": recipients}
        return await self.nhn("sms", route, body | fields)

    async def nhn_alimtalk(self, *recipients, route="messages", key=None, **fields):
        body = {
            "senderKey": self.settings["nhn"]["sender_key"],
            "templateCode": "hello",
            "recipientList": [{"recipientNo": SKT} | one for one in recipients],
        }
        headers = {"X-NC-API-IDEMPOTENCY-KEY": key} if key else {}
        return await self.nhn("alimtalk", route, body | fields, headers)

    async def twilio(self, token=None, **fields):
        settings = self.settings["twilio"]
        return await self.http.post(
            f"{settings['url']}/2010-04-01/Accounts/{settings['account_sid']}/Messages.json",
            data={"To": e164(SKT), "From": settings["sender"], "Body": "hi [n=1]"} | fields,
            auth=(settings["account_sid"], token or settings["auth_token"]),
        )


@asynccontextmanager
async def webhook_inbox():
    """Has a `url`, the `posts` so far, and the `statuses` to answer with before 200s."""
    inbox = SimpleNamespace(posts=[], statuses=[])
    serving = {}

    async def serve(reader, writer):
        serving[asyncio.current_task()] = writer
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = httpx.Headers([tuple(line.split(": ", 1)) for line in lines])
                body = await reader.readexactly(int(headers["content-length"]))
                inbox.posts.append(
                    SimpleNamespace(path=first.split()[1], headers=headers, body=body)
                )
                status = inbox.statuses.pop(0) if inbox.statuses else 200
                writer.write(b"HTTP/1.1 %d X\r\ncontent-length: 0\r\n\r\n" % status)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        inbox.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield inbox
        for writer in serving.values():
            writer.close()
        await asyncio.gather(*serving)
