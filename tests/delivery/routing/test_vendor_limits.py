"""The vendors' own limits and opt-out lists, through a running platform with default settings."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from pabal.simulator import faults
from tests.consent.test_ads import DAY, consent
from tests.support.site import BACK_ENDS, open_site, open_site_on, phone, text
from tests.support.waiting import until


@pytest.mark.parametrize("back_end", BACK_ENDS)
async def test_steady_traffic_in_two_lanes_never_passes_solapis_call_limit(
    back_end, request, tmp_path
):
    options = {"providers": {"solapi": {}}, "start": False, "partitions": 2}
    async with open_site_on(back_end, request, tmp_path, **options) as site:
        await site.start("--workers", "2" if back_end == "cluster" else "1")
        solapi = site.vendors.solapi
        await site.fate(text(phone()))
        for _ in range(150):
            await site.send(*(text(phone(), lane=lane) for lane in ["realtime", "bulk"] * 2))
            await asyncio.sleep(0.01)
        await until(lambda: solapi.counts.accepted >= 601, timeout=60)
        assert {each.status for each in solapi.received} == {200}
        assert solapi.counts.received == 601


async def test_a_call_to_one_vendors_080_number_stops_ads_through_the_other(tmp_path):
    settings = f'[ads]\nsender_name = "가게"\ntime_zone = "{DAY}"\n'
    providers = {"solapi": {}, "nhn": {}}
    async with open_site(tmp_path, settings, start=False, providers=providers, window=1) as site:
        vendors, now = site.vendors.vendors, time.time()
        consented_at = datetime.fromtimestamp(now - 3600, UTC).isoformat()
        early = {name: phone() for name in providers}
        for name, number in early.items():
            vendors[name].inject(faults.OptOutCall({number}, at=now - 7200))
        await site.start()

        async def answers(number):
            query = {"phone": number}
            return (await site.http.get("/v1/consents/changes", params=query)).json()

        async def ad_to(number):
            return await site.fate(text(number, lane="ad"))

        for name, other in ("solapi", "nhn"), ("nhn", "solapi"):
            weights = {name: 0, other: 100}
            answer = await site.http.put("/v1/routes/sms", json={"weights": weights})
            assert answer.is_success, answer.text
            await site.follows("sms", weights)
            caller = phone()
            for number in caller, early[name]:
                await consent(site, {"phone": number}, "sms", at=consented_at)
            vendors[name].inject(faults.OptOutCall({caller}))
            for number in caller, early[name]:

                async def is_recorded(number=number, name=name):
                    return f"vendor:{name}" in str(await answers(number))

                await until(is_recorded, timeout=15)
            assert (await ad_to(caller))["reason"] == "consent_refused"
            assert not site.received(caller)
            assert (await ad_to(early[name]))["status"] == "delivered"
