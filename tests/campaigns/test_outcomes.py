"""The dry run's forecast, the counts that follow, opens, and the guards before a start."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import pytest_asyncio

from pabal.simulator.faults import Throttle
from tests.campaigns.test_api import Campaign, arrivals, devices
from tests.support.site import BACK_ENDS, open_site_on

pytestmark = pytest.mark.asyncio(loop_scope="module")

ADS = '[ads]\nsender_name = "Pabal"\nsender_phone = "1588-1234"\ndaily_cap = 1\n'
SOLAPI = {"opt_out_number": "080-123-4567", "prices.sms": 10, "prices.lms": 30}


def zone_at(hour):
    zones = (f"Etc/GMT{offset:+}" for offset in range(-12, 12))
    return next(zone for zone in zones if datetime.now(ZoneInfo(zone)).hour == hour)


def from_now(**delta):
    return (datetime.now(UTC) + timedelta(**delta)).isoformat()


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=BACK_ENDS)
async def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    options = {"providers": {"android": {}, "solapi": SOLAPI}, "start": False}
    async with open_site_on(request.param, request, folder, **options) as site:
        site.config.write_text(f"{site.config.read_text()}\n{ADS}")
        await site.start()
        yield site


async def ok(site, method, path, body=None, headers=None):
    answer = await site.http.request(method, path, json=body, headers=headers)
    assert answer.is_success, answer.text
    return answer.json() if answer.content else None


async def add(site, group, name, count, channel="push", ads=True, hour=12, **profile):
    """Import users named `group-nameN`, each with one device unless `profile` says otherwise."""
    users = [f"{group}-{name}{n}" for n in range(count)]
    common = {"attributes": {"group": group}, "time_zone": zone_at(hour)}
    items = [{"user": user, "devices": [{"fcm": user}], **common, **profile} for user in users]
    assert (await ok(site, "POST", "/v1/users/import", {"items": items}))["imported"] == count
    for user in users if ads is not None else ():
        await ok(
            site, "PUT", "/v1/consents", {"to": {"user": user}, "channel": channel, "ads": ads}
        )
    return users


async def checked(site, file, headers=None, **fields):
    campaign = await Campaign.of(site, file, headers, **{"body": "Sale", **fields})
    return campaign, await campaign.reaches(lambda now: now["state"] != "checking")


def outcomes(now):
    assert sum(each["count"] for each in now["outcomes"]) == now["total"]
    return {(each["status"], each["reason"]): each["count"] for each in now["outcomes"]}


def predicted(forecast, success):
    counts = Counter({(success, None): forecast["now"]})
    counts.update({("scheduled", reason): n for reason, n in forecast["later"].items()})
    counts.update({("suppressed", reason): n for reason, n in forecast["never"].items()})
    return dict(+counts)


async def ends_as_predicted(campaign, forecast, success="sent"):
    await campaign.do("start")
    return await campaign.reaches(lambda now: outcomes(now) == predicted(forecast, success))


@pytest.mark.parametrize("group", ["audience", "file"])
async def test_the_dry_run_equals_the_outcome_and_a_cancel_accounts_for_everyone(site, group):
    category = {"optional": True, "limit": {"count": 1, "per": 3600}}
    await ok(site, "PUT", f"/v1/categories/{group}", category)
    users = await add(site, group, "day", 3)
    users += await add(site, group, "night", 2, hour=1)
    users += await add(site, group, "unasked", 40, ads=None)
    users += await add(site, group, "refused", 1, ads=False)
    users += await add(site, group, "bare", 1, devices=[])
    users += await add(site, group, "pair", 1, devices=[{"fcm": group + x} for x in "ab"])
    off, capped, limited = await add(site, group, "other", 3)
    await ok(site, "PUT", f"/v1/users/{off}/preferences", {"categories": {group: {"push": False}}})
    for user, fields in ((capped, {"lane": "ad"}), (limited, {"category": group})):
        [earlier] = await site.send(
            {"channel": "push", "to": [{"user": user}], "body": "Hi", **fields}
        )
        assert (await site.timeline(earlier))["status"] == "sent"

    file = "\n".join(["user", *users, off, capped, limited]) if group == "file" else None
    audience = None if file else {"attributes": {"group": group}}
    campaign, ready = await checked(site, file, audience=audience, lane="ad", category=group)
    forecast = ready["report"]["forecast"]
    assert (forecast["now"], forecast["later"]) == (4, {"quiet_hours": 2})
    alone = ("consent_refused", "no_device", "preference", "daily_cap", "recipient_limit")
    assert forecast["never"] == {"no_consent": 40, **dict.fromkeys(alone, 1)}

    await ends_as_predicted(campaign, forecast)
    now = await campaign.do("cancel")
    assert (now["total"], now["done"], now["counts"]["cancelled"]) == (51, 51, 2)
    assert now["text"]["body"] == "Sale"
    assert Counter(row["status"] for row in await campaign.results()) == now["counts"]

    await ok(site, "DELETE", f"/v1/users/{group}-refused0")
    now = await campaign.reaches(lambda now: ("erased", None) in outcomes(now))
    assert ("suppressed", "consent_refused") not in outcomes(now)
    assert (now["total"], outcomes(now)["suppressed", "no_consent"]) == (51, 40)


async def test_the_forecast_follows_fallbacks_countries_budgets_and_a_short_ttl(site):
    users = []
    for n, phone in enumerate(["+14155552671", None, "+821023450001", "+821023450002"]):
        users += await add(site, "text", f"u{n}-", 1, "sms", devices=[], phone=phone)
    night = await add(site, "text", "night", 1, "sms", hour=1, phone="+821023450003")
    campaign, ready = await checked(
        site, f"user\n{night[0]}\n{users[2]}", channel="sms", lane="ad", ttl=600
    )
    report = ready["report"]
    assert (report["forecast"]["never"], report["forecast"]["cost"]) == ({"quiet_hours": 1}, 10)
    await ends_as_predicted(campaign, report["forecast"], "delivered")
    [arrival] = site.vendors.vendors["solapi"].received
    assert "080-123-4567" in report["samples"][1]["content"]["body"] == arrival.payload["text"]

    key = await ok(site, "POST", "/v1/keys", {"name": "poor", "scopes": ["send"], "budget": 15})
    poor = {"Authorization": f"Bearer {key['secret']}"}
    campaign, ready = await checked(
        site, "\n".join(["user", *users]), poor, fallback=["sms"], rate=50
    )
    forecast = ready["report"]["forecast"]
    assert forecast["never"] == {"country_not_allowed": 1, "no_address": 1, "budget_exceeded": 1}
    assert (forecast["now"], forecast["cost"], forecast["seconds"]) == (1, 10, 0.1)
    await ends_as_predicted(campaign, forecast, "delivered")


async def test_rows_that_were_never_queued_are_counted(site):
    campaign, ready = await checked(site, devices("unqueued", 5), send_at=from_now(hours=1))
    assert ready["report"]["forecast"]["later"] == {"scheduled": 5}
    assert outcomes(await campaign.do("start")) == {("waiting", None): 5}
    assert outcomes(await campaign.do("cancel")) == {("cancelled", "never_queued"): 5}


async def test_a_campaign_whose_messages_all_expired_says_so(site):
    site.vendors.vendors["fcm"].inject(Throttle(tokens={"expiring-0"}))
    campaign, _ = await checked(site, devices("expiring", 1), ttl=3)
    await campaign.do("start")
    now = await campaign.reaches(lambda now: now["ended_at"])
    assert (now["state"], now["counts"]) == ("expired", {"expired": 1})
    assert "expired before any was sent" in now["problem"]


async def test_an_open_counts_once_whether_the_team_or_the_user_reports_it(site):
    users = await add(site, "opens", "u", 3, ads=None)
    campaign, _ = await checked(site, "\n".join(["user", *users]))
    await campaign.do("start")
    await campaign.finished()
    sent = {each.token: each.payload["message"]["data"] for each in arrivals(site, "opens")}
    first, second, third = (sent[user]["pabal_id"] for user in users)
    team = await site.create_key("backend", "send")
    await ok(site, "POST", f"/v1/messages/{first}/opened", headers=team)
    opened_at = (await site.timeline(first))["opened_at"]
    await ok(site, "POST", f"/v1/messages/{first}/opened", headers=team)
    assert opened_at is not None
    assert (await site.timeline(first))["opened_at"] == opened_at

    token = (await ok(site, "POST", f"/v1/users/{users[1]}/tokens", {}))["token"]
    own = {"Authorization": f"Bearer {token}"}
    await ok(site, "POST", f"/v1/me/messages/{second}/opened", headers=own)
    assert (await site.http.post(f"/v1/me/messages/{third}/opened", headers=own)).status_code == 404
    assert (await campaign.do("", method="GET"))["opened"] == 2
    found = await ok(site, "GET", f"/v1/messages?campaign={campaign.id}")
    assert {each["id"] for each in found["items"] if each["opened_at"]} == {first, second}


async def test_a_time_in_the_past_is_refused(site):
    request = {"channel": "push", "lane": "bulk", "body": "Hi", "send_at": from_now(hours=-12)}
    problem = (await site.http.post("/v1/campaigns", json=request)).json()
    assert (problem["field"], "12 hours ago" in problem["detail"]) == ("send_at", True)


async def test_the_same_text_to_the_same_people_within_a_day_needs_confirming(site):
    file = devices("again", 1)
    first, _ = await checked(site, file)
    await first.do("start")
    await first.finished()
    second, _ = await checked(site, file, rate=5, name="Another name")
    problem = await second.do("start", 409)
    assert (problem["code"], first.id in problem["detail"]) == ("already_sent", True)
    await second.do("start?send_again=true")
    for other in ({"body": "Other"}, {"send_at": from_now(days=1)}):
        await (await checked(site, file, **other))[0].do("start")


@pytest.mark.parametrize("file", [None, "user,group\na,b\nc,d\n"])
async def test_a_fault_in_the_text_is_reported_once(site, file):
    await add(site, "fault", "u", 2, ads=None)
    audience = None if file else {"attributes": {"group": "fault"}}
    _, now = await checked(
        site, file, audience=audience, channel="sms", body="#{group}" + "가" * 1500
    )
    assert (now["state"], now["report"]) == ("invalid", None)
    assert now["problem"].startswith("the message cannot be sent to anyone: body: ")


async def test_rows_are_validated_again_if_the_settings_have_changed_since_the_check(site):
    campaign, _ = await checked(site, "phone\n010-2345-0009\n", channel="sms", lane="ad")
    await site.stop()
    site.config.write_text(site.config.read_text().replace("opt_out_number", "# opt_out_number"))
    await site.start()
    await campaign.do("start")
    now = await campaign.reaches(lambda now: now["state"] != "sending")
    assert (now["state"], now["queued"]) == ("paused", 0)
    assert "opt_out_number" in now["problem"]
