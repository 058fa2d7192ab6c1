"""Whom a campaign must not reach, and when it must wait."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from tests.campaigns.test_api import Campaign, arrivals, devices, said
from tests.consent.test_ads import NIGHT, consent, person
from tests.support.site import open_site
from tests.support.store import open_store

PROVIDERS = {"android": {}}
shared = pytest.mark.asyncio(loop_scope="module")


@shared
async def test_erased_people_are_neither_sent_to_nor_named_nor_waited_for(site):
    for name in ("early", "late", "kept"):
        await site.register(name, fcm=f"erasure-{name}")
    file = "user\nlate\nearly\nkept\n"
    campaign = await Campaign.of(site, file, body="Hello", rate=0.5)
    await site.http.delete("/v1/users/early")
    await site.register("early", fcm="erasure-early")
    assert [(line["recipient"], line["status"]) for line in await campaign.results()] == [
        ("late", "waiting"),
        ("", "erased"),
        ("kept", "waiting"),
    ]
    await campaign.do("start")
    await campaign.reaches(lambda now: now["done"])
    await site.http.delete("/v1/users/late")
    await campaign.finished()
    assert {each.token for each in arrivals(site, "erasure")} == {"erasure-late", "erasure-kept"}


@shared
async def test_one_of_two_twins_starts_and_is_paused_when_its_last_key_is_revoked(site):
    own = await site.create_key("leaver", "send")
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    twins = [await Campaign.of(site, devices("twin", 1), own, send_at=tomorrow) for _ in range(2)]
    answers = await asyncio.gather(
        *(site.http.post(f"/v1/campaigns/{twin.id}/start", headers=own) for twin in twins)
    )
    codes = [answer.json().get("code") for answer in answers]
    assert set(codes) == {None, "already_running"}

    async with open_store(site.settings) as store:
        await store.keys.revoke("leaver")
    started = twins[codes.index(None)]
    started.headers = None
    assert "no live key" in (await started.reaches(lambda now: now["state"] == "paused"))["problem"]


async def test_an_ad_keeps_to_consent_and_stops_feeding_in_quiet_hours(tmp_path):
    toml = f'[ads]\nsender_phone = "1588-1234"\ntime_zone = "{NIGHT}"\n'
    async with open_site(tmp_path, toml, providers=PROVIDERS) as site:
        owl, token = await person(site, NIGHT, night=True)
        small = await Campaign.of(site, f"user\n{owl['user']}\nnobody\n", lane="ad", body="Sale")
        await small.do("start")
        assert (await small.finished())["counts"]["sent"] == 1
        assert said(site.received(token)[0]).endswith("수신거부: 설정 > 알림")

        for n in range(100):
            await consent(site, {"fcm": f"night-{n}"})
        large = await Campaign.of(site, devices("night", 1000), lane="ad", rate=10)
        await large.do("start")
        await large.reaches(lambda now: now["counts"].get("scheduled", 0) >= 100)
        other = await Campaign.of(site, devices("bulk", 20), rate=10)
        await other.do("start")
        await other.reaches(lambda now: now["queued"])
        queued = (await large.do("", method="GET"))["queued"]
        await other.finished()  # The feeder has had more turns.
        assert (await large.do("", method="GET"))["queued"] == queued < 1000
        assert arrivals(site, "night") == []
