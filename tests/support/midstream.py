"""An installation that is killed in the middle of traffic, with something in every state.

It uses only what 0.1.1 offers. Whatever takes the data over must show all that the first showed,
and finish all that it had begun.
"""

import signal
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from pabal.client import verify_callback
from pabal.simulator import Simulators, faults
from tests.callbacks.receiver import open_receiver
from tests.support.guarantees import check_bounded_repeats, check_no_loss, check_order
from tests.support.site import QUICK_RETRIES, Site, apns_token, fcm_token, phone, push, text
from tests.support.traffic import Traffic
from tests.support.waiting import until

_PROVIDERS = {name: {} for name in ("android", "ios", "solapi", "nhn", "mail")}
_SETTINGS = QUICK_RETRIES.format(window=4, lane="attempts = 10000", bulk="concurrency = 20")
_CAMPAIGN_ROWS = 60


@asynccontextmanager
async def killed_midstream(folder, toml, command):
    """Yields a `Midstream` whose process, which `command` ran, is dead."""
    async with Simulators(folder / "vendors") as vendors, open_receiver() as receiver:
        site = Site(folder, vendors, toml + _SETTINGS, _PROVIDERS)
        site.command = command
        try:
            created = await site.pabal("keys", "create", "ops", "--scope", "admin")
            site.http.headers["Authorization"] = f"Bearer {created.stdout.strip()}"
            await site.start()
            midstream = Midstream(site, receiver)
            await midstream.fill_and_kill()
            yield midstream
        finally:
            await site.http.aclose()
            if site.process:
                await site.stop(signal.SIGKILL)
                print(site.log_file.read_text()[-10_000:])  # Shown if the test fails.


def differences(old, new, path=""):
    """Where `new` lacks or changes something of `old`. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [d for k in old for d in differences(old[k], new.get(k, "absent"), f"{path}.{k}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [d for pair in zip(old, new, strict=True) for d in differences(*pair, f"{path}[]")]
    return [] if old == new else [f"{path}: {old!r} became {new!r}"]


class Midstream:
    def __init__(self, site, receiver):
        self.site, self.receiver, self.traffic = site, receiver, Traffic(site)
        self.tokens = defaultdict(fcm_token)
        self.ids = {}
        self.crowd = [fcm_token() for _ in range(40)]  # They share a record, and a block.

    async def fill_and_kill(self):
        await self._set_up()
        paths = await self._finish_some()
        await self._leave_some_waiting()
        self.views = {path: await self.site.call("GET", path) for path in paths}
        del self.views["callbacks"]["items"][0]["last_failed_at"]  # Each retry moves it.
        await self._start_a_backlog()
        self.killed_at = time.time()
        await self.site.stop(signal.SIGKILL)
        assert not self.traffic.all_taken()

    async def check_taken_over(self):
        """Call it once the successor runs."""
        now = {path: await self.site.call("GET", path) for path in self.views}
        changed = differences(self.views, now)
        assert not changed, changed
        await self._check_keys()
        self.receiver.answer_with(204)
        self._refused_callbacks = len(self.receiver.heard)
        for vendor in self.site.vendors.vendors.values():
            vendor.heal()
        self.site.vendors.fcm.inject(faults.DeadTokens({self.tokens["fallback"]}))
        await self._check_backlog()
        await self._check_waiting()
        await self._check_campaign()
        assert (await self.site.call("GET", "dead-letters?cause=unreadable"))["items"] == []

    async def _set_up(self):
        call = self.site.call
        self.keys = {name: await call("POST", "keys", {"name": name}) for name in ("shop", "gone")}
        assert (await self.site.pabal("keys", "revoke", "gone")).returncode == 0
        self.secret = (await call("PUT", "callbacks/shop", {"url": self.receiver.url}))["secret"]
        for body in "First #{name}", "둘째 #{name}":
            await call("PUT", "templates/coupon", {"title": "Coupon", "body": body})
        await call("PUT", "routes/sms", {"weights": {"solapi": 1, "nhn": 0}})
        await self.site.follows("sms", {"solapi": 1, "nhn": 0})
        await self.traffic.add_users(10)
        for user, ads in ("yes", True), ("no", False), ("erased", True):
            await call("PUT", f"users/{user}", {"phone": phone(), "email": f"{user}@example.com"})
            await self.site.register(user, fcm=fcm_token())
            await call("PUT", "consents", {"to": {"user": user}, "channel": "push", "ads": ads})

    async def _finish_some(self):
        """Returns the paths whose answers must not change."""
        site = self.site
        dead = apns_token()
        site.vendors.apns.inject(faults.Answer(403, "TopicDisallowed", tokens={dead}))
        email = {"channel": "email", "to": [{"user": "yes"}], "title": "Hi", "body": "안녕"}
        finished = await site.send(
            push({"user": "yes"}, reference="order-1", keep_content=True),
            push({"user": "no"}, lane="ad"),
            {"channel": "sms", "to": [{"user": "yes"}], "body": "안녕"},
            email,
            push({"apns": dead}),
            push({"user": "erased"}),
        )
        for each in finished:
            await site.timeline(each)
        self.ids["erased"], self.ids["dead"] = finished.pop(), finished[-1]
        await self.site.call("DELETE", "users/erased")

        async def is_filed():
            return (await self.site.call("GET", "dead-letters"))["items"]

        await until(is_filed)
        return [
            *(f"messages/{each}" for each in finished[:-1]),
            *("messages?reference=order-1", "messages?user=yes", "dead-letters"),
            *("users/yes", "users/yes/devices", "users/erased/devices", "templates/coupon"),
            *("consents?user=yes", "consents/changes?user=no", "consents?user=erased"),
            *("keys", "callbacks", "holds", "audit?limit=1000"),
        ]

    async def _leave_some_waiting(self):
        site, tokens, ids = self.site, self.tokens, self.ids
        self.hold = await self.site.call("POST", "holds", {"template": "coupon"})
        self.campaign = await self._start_campaign()
        site.vendors.fcm.inject(faults.Answer(503, tokens={tokens["retry"]}))
        site.vendors.solapi.inject(faults.WithholdWebhooks())
        site.vendors.solapi.inject(faults.Answer(503, lookups=True))
        self.number = phone()
        await self.site.call("PUT", "users/fallback", {"phone": self.number})
        await site.register("fallback", fcm=tokens["fallback"])
        site.vendors.fcm.inject(faults.Answer(503, tokens={tokens["fallback"]}))
        tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
        coupon = {"template": "coupon", "variables": {"name": "민지"}}
        requests = {
            "retry": (push({"fcm": tokens["retry"]}), "retrying"),
            "fallback": (push({"user": "fallback"}, fallback=["sms"], ttl=3600), "retrying"),
            "receipt": (text(phone()) | {"body": "안녕"}, "sent"),
            "later": (push({"fcm": tokens["later"]}, send_at=tomorrow), "scheduled"),
            "held": ({"channel": "push", "to": [{"fcm": tokens["held"]}], **coupon}, "scheduled"),
        }
        for name, (request, status) in requests.items():
            [ids[name]] = await site.send(request)
            await site.timeline(ids[name], lambda message, s=status: message["status"] == s)
        self.receiver.answer_with(503)
        [ids["keyed"]] = await self._send_keyed()
        await site.timeline(ids["keyed"])
        await until(lambda: self.receiver.heard)

    def _send_keyed(self):
        headers = {"Authorization": f"Bearer {self.keys['shop']['secret']}", "Idempotency-Key": "k"}
        return self.site.send(push({"fcm": self.tokens["keyed"]}), **headers)

    async def _start_campaign(self):
        """It is paused when some of its rows have been sent."""
        request = {"channel": "push", "lane": "bulk", "body": "Sale", "rate": 10}
        path = f"campaigns/{(await self.site.call('POST', 'campaigns', request))['id']}"
        self.rows = [f"row-{number}" for number in range(_CAMPAIGN_ROWS)]
        await self.site.call("PUT", f"{path}/file", content="\n".join(["fcm", *self.rows]))
        await self._campaign_reaches(path, "ready")
        await self.site.call("POST", f"{path}/start")
        await until(lambda: self.site.received(self.rows[0]))
        await self.site.call("POST", f"{path}/pause")
        return path

    async def _campaign_reaches(self, path, state):
        async def reached():
            campaign = await self.site.call("GET", path)
            assert campaign["state"] != "invalid", campaign["problem"]
            return campaign["state"] == state

        await until(reached, timeout=90)

    async def _start_a_backlog(self):
        traffic, vendors = self.traffic, self.site.vendors
        for vendor in vendors.fcm, vendors.apns:
            vendor.inject(faults.Latency(0.1))
        before = traffic.taken()
        await traffic.send(traffic.mixed(600, lane="bulk") + traffic.mixed(50))
        many = push({}, lane="bulk") | {"to": [{"fcm": token} for token in self.crowd]}
        self.ids["crowd"] = (await self.site.send(many))[0]
        await until(lambda: traffic.taken() > before + 150, timeout=60)

    async def _check_keys(self):
        gone = {"Authorization": f"Bearer {self.keys['gone']['secret']}"}
        assert (await self.site.http.get("/v1/messages", headers=gone)).status_code == 401
        assert await self._send_keyed() == [self.ids["keyed"]]
        assert (await self.site.http.get(f"/v1/messages/{self.ids['erased']}")).status_code == 404

    async def _check_backlog(self):
        traffic = self.traffic
        await until(traffic.all_taken, timeout=120)
        arrivals = traffic.arrivals()
        check_no_loss(traffic.submitted, arrivals)
        check_order(traffic.submitted, arrivals)
        check_bounded_repeats(arrivals, [self.killed_at])
        for message in traffic.submitted[::10]:
            assert (await self.site.timeline(message.id))["status"] == "sent"

    async def _check_waiting(self):
        site, ids = self.site, self.ids
        assert site.received(self.tokens["held"]) == []
        await self.site.call("POST", f"holds/{self.hold['id']}/release")
        await self.site.call("POST", "dead-letters/replay", {"cause": "account_refused"})
        await self.site.call("POST", f"messages/{ids['later']}/cancel")
        endings = {"held": "sent", "retry": "sent", "dead": "sent", "later": "cancelled"}
        endings["crowd"] = "sent"
        for name, status in (endings | {"receipt": "delivered", "fallback": "delivered"}).items():
            await site.timeline(ids[name], lambda message, s=status: message["status"] == s)
        await until(lambda: all(map(site.received, self.crowd)))
        assert [each.status for each in site.received(self.tokens["keyed"])] == [200]
        assert [each.vendor for each in site.received(self.number)] == ["solapi"]
        callback = await until(lambda: self.receiver.heard[self._refused_callbacks :], timeout=120)
        told = verify_callback(self.secret, callback[0].headers, callback[0].body)
        assert (told.id, told.status) == (ids["keyed"], "sent")

    async def _check_campaign(self):
        await self.site.call("POST", f"{self.campaign}/resume")
        await self._campaign_reaches(self.campaign, "finished")
        await until(lambda: all(map(self.site.received, self.rows)), timeout=60)
        assert {len(self.site.received(row)) for row in self.rows} == {1}
