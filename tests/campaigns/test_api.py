import asyncio
import csv
import io
import json
import signal
import subprocess
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from pabal.campaigns.back_pressure import MAX_QUEUED
from tests.support.site import PABAL, open_site, phone, push
from tests.support.store import open_store
from tests.support.waiting import until

PROVIDERS = {"android": {}, "solapi": {}}
shared = pytest.mark.asyncio(loop_scope="module")


def devices(name, count):
    return "fcm,name\n" + "".join(f"{name}-{n},Kim {n}\n" for n in range(count))


def arrivals(site, name):
    received = site.vendors.vendors["fcm"].received
    return [each for each in received if each.token.startswith(f"{name}-")]


def said(arrival):
    return arrival.payload["message"]["notification"]["body"]


class Campaign:
    def __init__(self, site, answer, headers):
        assert answer.status_code == 201, answer.text
        self.site, self.id, self.headers = site, answer.json()["id"], headers

    @classmethod
    async def of(cls, site, file, headers=None, **fields):
        request = {"channel": "push", "lane": "bulk", "body": "Hello #{name}", **fields}
        answer = await site.http.post("/v1/campaigns", json=request, headers=headers)
        campaign = cls(site, answer, headers)
        if file:
            await campaign.do("file", 202, "PUT", content=file.encode())
            await campaign.reaches(lambda now: now["state"] != "checking")
        return campaign

    async def do(self, action, status=200, method="POST", **options):
        path = f"/v1/campaigns/{self.id}/{action}".rstrip("/")
        answer = await self.site.http.request(method, path, **{"headers": self.headers} | options)
        assert answer.status_code == status, answer.text
        return answer.json() if "json" in answer.headers.get("content-type", "") else answer

    async def reaches(self, condition):
        async def reached():
            now = await self.do("", method="GET")
            return condition(now) and now

        return await until(reached, timeout=90)

    async def finished(self):
        return await self.reaches(lambda now: now["state"] == "finished")

    async def results(self):
        answer = await self.do("export", method="GET")
        return list(csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig"))))


@shared
async def test_bad_rows_stop_it_unless_skipped_and_repeats_send_once(site):
    file = "List\nFCM;Name\nonce-1;Kim\n\nonce-2;\nonce-1;Lee\nonce-3;=1+1\n"
    key = {"Idempotency-Key": "spring"}
    await site.http.put("/v1/templates/spring", json={"body": "Hello #{name}"})
    campaign = await Campaign.of(site, file, key, body=None, template="spring")
    await site.http.put("/v1/templates/spring", json={"body": "Goodbye #{name}"})

    report = (await campaign.do("", method="GET"))["report"]
    assert [report[name] for name in ("rows", "recipients", "merged", "bad")] == [4, 2, 1, 1]
    assert report["samples"][0] == {
        "row": 3,
        "to": {"fcm": "once-1"},
        "content": {"body": "Hello Kim"},
    }
    refusal = await campaign.do("start", 409)
    assert (refusal["code"], "row 5" in refusal["detail"]) == ("bad_rows", True)

    await asyncio.gather(*(campaign.do("start?skip_bad_rows=true") for _ in range(3)))
    assert (await Campaign.of(site, file, key, body=None, template="spring")).id == campaign.id
    await campaign.do("file", 409, "PUT", content=b"fcm,name\nonce-4,Park")
    ended = await campaign.finished()
    await campaign.do("start")

    assert (ended["counts"], ended["report"]["samples"]) == ({"sent": 2}, [])
    assert sorted((each.token, said(each)) for each in arrivals(site, "once")) == [
        ("once-1", "Hello Kim"),
        ("once-3", "Hello =1+1"),
    ]
    results = await campaign.results()
    assert [(line["row"], line["status"], line["reason"]) for line in results] == [
        ("3", "sent", ""),
        ("5", "bad", "name: is empty, and the text has #{name}"),
        ("6", "merged", "the same recipient as row 3"),
        ("7", "sent", ""),
    ]
    async with open_store(site.settings) as store:
        assert (await store.campaigns.chunk_after(campaign.id, 0)).entries is None


@shared
async def test_a_campaign_belongs_to_its_caller_and_keeps_to_its_key(site):
    limits = {"name": "marketing", "channels": ["push"], "lanes": ["bulk"], "rate": 5}
    answer = await site.http.post("/v1/keys", json=limits)
    own = {"Authorization": f"Bearer {answer.json()['secret']}"}
    other = await site.create_key("other", "send")
    for change, code in [
        ({"channel": "sms"}, "channel_not_allowed"),
        ({"lane": "ad"}, "lane_not_allowed"),
        ({"lane": "realtime"}, "invalid_field"),
        ({"body": None, "template": "none"}, "unknown_template"),
    ]:
        request = {"channel": "push", "lane": "bulk", "body": "Hello", **change}
        answer = await site.http.post("/v1/campaigns", json=request, headers=own)
        assert answer.json()["code"] == code

    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    campaign = await Campaign.of(site, devices("own", 3), own, rate=100, send_at=tomorrow)
    for action, method in [("", "GET"), ("start", "POST"), ("export", "GET"), ("", "DELETE")]:
        await campaign.do(action, 404, method, headers=other)
    assert (await site.http.get("/v1/campaigns", headers=other)).json()["items"] == []
    started = await campaign.do("start")
    assert (started["state"], started["rate"]) == ("scheduled", 5)

    await campaign.do("pause", headers=None)  # By an admin.
    assert (await campaign.do("resume", 409))["code"] == "held"
    assert (await campaign.do("cancel"))["state"] == "cancelled"
    await campaign.do("start", 409)
    assert {(line["status"], line["reason"]) for line in await campaign.results()} == {
        ("cancelled", "never queued")
    }
    assert arrivals(site, "own") == []


async def test_it_survives_a_kill_and_a_pause_and_a_cancel_catch_what_is_queued(tmp_path):
    async with open_site(tmp_path, providers={"android": {}}, lane="concurrency = 20") as site:
        crashing, stopping = await asyncio.gather(
            Campaign.of(site, devices("crash", 2500), rate=300),  # Still feeding at a late kill.
            Campaign.of(site, devices("stop", MAX_QUEUED + 3000)),
        )
        await crashing.do("start")
        await until(lambda: len(arrivals(site, "crash")) > 300)
        await site.stop(signal.SIGKILL)
        async with open_store(site.settings) as store:
            # As if it had died between the log and the checkpoint.
            stored = await store.campaigns.get(crashing.id)
            assert stored.queued < 2500
            first = stored.queued // 1000 * 1000
            await store.campaigns.change(
                stored, last_row=first and first + 1, queued=first, lease_until=0, rate=1500
            )

        await site.start("--roles", "api,campaigns,history")
        await crashing.reaches(lambda now: now["queued"] == 2500)
        await stopping.do("start")
        await stopping.reaches(lambda now: now["queued"] >= MAX_QUEUED - 4000)
        paused = await stopping.do("pause")
        assert (paused["state"], paused["queued"] <= MAX_QUEUED) == ("paused", True)
        await site.stop()

        await site.start()
        assert (await crashing.finished())["counts"] == {"sent": 2500}
        copies = Counter(each.token for each in arrivals(site, "crash"))
        assert len(copies) == 2500
        assert copies.total() - 2500 <= 20  # Only what was in flight.

        # More are held than `queued` says if the stop came between an append and its checkpoint.
        await stopping.reaches(lambda now: now["counts"].get("scheduled", 0) >= now["queued"])
        assert arrivals(site, "stop") == []
        await stopping.do("resume")
        await until(lambda: arrivals(site, "stop"))
        await stopping.do("cancel")
        # Those on their way at the cancel count as cancelled until history learns otherwise.
        ended = await stopping.reaches(
            lambda now: (
                now["done"] == now["total"]
                and now["counts"].get("sent") == len(arrivals(site, "stop"))
            )
        )
        assert ended["counts"]["cancelled"] > 0
        statuses = Counter(line["status"] for line in await stopping.results())
        assert statuses.total() == MAX_QUEUED + 3000
        assert statuses.keys() == {"sent", "cancelled"}
        assert (await site.fate(push({"fcm": "after"}, lane="bulk")))["status"] == "sent"


@pytest.mark.parametrize("running_site", ["embedded"], indirect=True)
@shared
async def test_a_rate_paces_it_and_the_same_list_cannot_run_twice_at_once(site):
    file = devices("paced", 30)
    first, again, slow = await asyncio.gather(
        Campaign.of(site, file, rate=20),
        Campaign.of(site, file, rate=20),
        Campaign.of(site, file, rate=1, ttl=20),
    )
    assert "takes 30 s, but expires in 20 s" in (await slow.do("start", 422))["detail"]
    await first.do("start")
    await first.do("pause")
    assert (await again.do("start", 409))["code"] == "already_running"
    began, left = time.time(), 30 - (await first.do("resume"))["queued"]
    await first.reaches(lambda now: now["queued"] == 30)
    assert time.time() - began >= (left - 12) / 20
    assert (await first.finished())["counts"] == {"sent": 30}


@pytest.mark.parametrize("running_site", ["embedded"], indirect=True)
@shared
async def test_the_command_shows_a_dry_run_and_never_sends_unasked(site, tmp_path):
    number, file = phone(), tmp_path / "명단.csv"
    file.write_bytes(f"휴대폰,이름\r\n{number[3:]},홍길동\r\n1.01E+09,김\r\n".encode("cp949"))
    where = ["--url", site.url, "--key", site.http.headers["Authorization"].split()[1]]

    async def campaign(*arguments):
        command = [*PABAL, "campaign", *arguments, *where]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return await asyncio.to_thread(subprocess.run, command, **options)

    send = ["send", file, "--channel", "sms", "--lane", "bulk", "--body", "#{이름}님"]
    dry, unasked = await asyncio.gather(
        campaign(*send, "--dry-run"), campaign(*send, "--skip-bad-rows")
    )
    assert "2 rows: 1 recipients, 0 duplicates merged, 1 bad" in dry.stdout
    assert "row 3: 휴대폰: a spreadsheet has rounded" in dry.stdout
    assert f"to {number}:\n  홍길동님" in dry.stdout
    assert (unasked.returncode, "give --yes" in unasked.stderr) == (1, True)

    sent = await campaign(*send, "--skip-bad-rows", "--yes", "--json")
    ended = json.loads(sent.stdout)
    assert (ended["state"], ended["done"], len(site.received(number))) == ("finished", 1, 1)
    listed, exported = await asyncio.gather(campaign("list"), campaign("export", ended["id"]))
    assert listed.stdout.count("명단.csv") == 1
    assert f'"2","\'{number}"' in exported.stdout


@shared
async def test_a_campaign_is_closed_to_its_callers_keys_with_fewer_countries(site):
    async def key(*countries):
        limits = {"countries": countries} if countries else {}
        answer = await site.http.post("/v1/keys", json={"name": "abroad", **limits})
        return {"Authorization": f"Bearer {answer.json()['secret']}"}

    keys = {"both": await key("KR", "JP"), "kr": await key("KR"), "jp": await key("JP")}
    keys |= {"default": await key(), "admin": {}}
    request = {"channel": "sms", "lane": "bulk", "body": "Hello"}
    for creator, open_to in [("both", {"both"}), ("default", {"both", "kr", "default"})]:
        created = await site.http.post("/v1/campaigns", json=request, headers=keys[creator])
        path = f"/v1/campaigns/{created.json()['id']}"
        answers = {name: await site.http.get(path, headers=each) for name, each in keys.items()}
        assert {name for name in keys if answers[name].is_success} == open_to | {"admin"}
        assert (await site.http.post(f"{path}/start", headers=keys["jp"])).status_code == 404
