"""Campaigns to an audience, from the API to the vendor."""

import json
import signal
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import pytest_asyncio

from pabal.campaigns.audience_rows import AudienceBatch, UserGroup
from pabal.campaigns.views import BadRow, Report
from pabal.domain.messages import InvalidField
from tests.campaigns.test_api import Campaign, arrivals, said
from tests.support.site import open_site
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site(tmp_path_factory):
    async with open_site(tmp_path_factory.mktemp("site"), providers={"android": {}}) as site:
        yield site


async def add(site, group, profiles):
    """Import users named `group-N`, each with the attribute `group` and a token of their name."""
    items = [
        {
            **profile,
            "user": f"{group}-{n}",
            "attributes": {"group": group, **profile.get("attributes", {})},
            "devices": [{"fcm": f"{group}-{n}"}],
        }
        for n, profile in profiles.items()
    ]
    answer = await site.http.post("/v1/users/import", json={"items": items})
    assert answer.json()["imported"] == len(items), answer.text


async def ready(site, group, **fields):
    campaign = await Campaign.of(site, None, audience={"attributes": {"group": group}}, **fields)
    return campaign, (await campaign.reaches(lambda now: now["state"] == "ready"))["report"]


async def test_each_user_gets_their_own_language_and_attributes_after_a_test_send(site):
    template = {
        "syntax": "liquid",
        "body": "{{ name }}님{% if vip %} {{ gifts[0] }}{% endif %}",
        "locales": {"en": {"body": "Hi {{ name }}"}},
    }
    (await site.http.put("/v1/templates/lunch", json=template)).raise_for_status()
    people = {
        0: {"attributes": {"name": "민준", "vip": True}},
        1: {"attributes": {"name": "Ann"}, "locale": "en-GB"},
        2: {},
    }
    await add(site, "lunch", people)
    await add(site, "staff", {0: {"attributes": {"name": "Tester"}, "locale": "en"}})
    campaign, report = await ready(
        site,
        "lunch",
        body=None,
        template="lunch",
        variables={"gifts": ["쿠폰"]},
        data={"who": "#{name}"},
        image="https://example.com/a.png",
        link="https://example.com/for/#{name}",
    )
    assert [report[name] for name in ("rows", "recipients", "bad")] == [3, 2, 1]
    assert [each["reason"] for each in report["bad_rows"]] == ["attributes.name: is missing"]

    [trial] = (await campaign.do("test", 202, json={"users": ["staff-0"]}))["ids"]
    await site.timeline(trial)
    [arrival] = arrivals(site, "staff")
    message = arrival.payload["message"]
    assert (said(arrival), message["data"]["who"]) == ("Hi Tester", "Tester")
    assert "https://example.com/for/Tester" in json.dumps(message)
    assert "https://example.com/a.png" in json.dumps(message)

    assert (await campaign.do("start", 409))["code"] == "bad_rows"
    await campaign.do("start?skip_bad_rows=true")
    assert (await campaign.finished())["counts"] == {"sent": 2}
    assert sorted(map(said, arrivals(site, "lunch"))) == ["Hi Ann", "민준님 쿠폰"]
    assert sorted(row["status"] for row in await campaign.results()) == ["bad", "sent", "sent"]


async def test_each_time_zone_gets_it_at_its_own_time_from_an_audience_or_a_file(site):
    zones = ["Pacific/Kiritimati", "America/New_York", None]
    await add(site, "zoned", {n: {"time_zone": zone} for n, zone in enumerate(zones)})
    # It is about to be this time in Kiritimati, the first zone of all.
    local = (datetime.now(ZoneInfo(zones[0])) + timedelta(seconds=4)).replace(tzinfo=None)
    fields = {"body": "Lunch", "local_time": local.isoformat()}
    campaigns = [(await ready(site, "zoned", **fields))[0]]
    await campaigns[0].do("start")
    campaigns.append(await Campaign.of(site, "user\nzoned-0\nzoned-1\nzoned-2\n", **fields))
    await campaigns[1].do("start")
    for campaign in campaigns:
        now = await campaign.reaches(lambda now: sum(now["counts"].values()) == 3)
        for row in await campaign.results():
            zone = ZoneInfo(zones[int(row["recipient"][-1])] or "Asia/Seoul")
            message = await site.timeline(row["id"], when=bool)
            due = local.replace(tzinfo=zone)
            # On a slow machine the time has passed by the start, so it is the next day's.
            due += timedelta(days=due < datetime.fromisoformat(now["started_at"]))
            assert abs(datetime.fromisoformat(message["send_at"]) - due) < timedelta(seconds=0.01)
        await campaign.do("cancel")


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"audience": {"attributes": {"age": {}}}}, "audience.attributes.age"),
        ({"local_time": "2020-01-01T12:00"}, "local_time"),
        ({"local_time": "2030-01-01T12:00+09:00"}, "local_time"),
        ({"local_time": "2030-01-01T12:00", "send_at": datetime.now(UTC).isoformat()}, "send_at"),
    ],
)
async def test_a_mistake_is_refused_by_name(site, fields, field):
    request = {"channel": "push", "lane": "bulk", "body": "Hi", **fields}
    answer = await site.http.post("/v1/campaigns", json=request)
    assert (answer.status_code, answer.json()["field"]) == (422, field)


async def test_the_command_sends_to_an_audience(site):
    await add(site, "typed", {0: {"attributes": {"name": "Kim"}}, 1: {}})
    done = await site.pabal(
        *("campaign", "send", "--audience", '{"attributes": {"group": "typed"}}', "--yes"),
        *("--channel", "push", "--lane", "bulk", "--body", "Hi #{name}", "--variable", "name=you"),
        *("--test-to", "typed-0", "--key", site.http.headers["authorization"].split()[1]),
    )
    assert done.returncode == 0, done
    await until(lambda: len(arrivals(site, "typed")) == 3)
    assert sorted(map(said, arrivals(site, "typed"))) == ["Hi Kim", "Hi Kim", "Hi you"]


async def test_a_crash_misses_and_repeats_nobody_though_users_come_and_go(site):
    await add(site, "many", {n: {} for n in range(1400)})
    campaign, _ = await ready(site, "many", body="Hi", rate=700)
    await campaign.do("start")
    await campaign.reaches(lambda now: now["queued"])
    await site.stop(signal.SIGKILL)
    await site.start("--roles", "api")
    await add(site, "many", {n: {} for n in range(1400, 1500)})
    await add(site, "many", {n: {"attributes": {"group": "left"}} for n in range(100)})
    await site.stop(signal.SIGKILL)
    await site.start()
    finished = await campaign.finished()

    rows = await campaign.results()
    messages = Counter(int(row["recipient"].removeprefix("many-")) for row in rows)
    assert set(messages.values()) == {1}
    assert set(range(100, 1400)) < messages.keys()
    assert finished["counts"] == {"sent": len(rows)}
    assert {each.token for each in arrivals(site, "many")} == {row["recipient"] for row in rows}


async def test_a_file_may_leave_out_what_a_liquid_template_only_tests(site):
    body = "{{ shop.name }}{% if off %} -{{ off }}{% endif %}{% if absent %}!{% endif %}"
    template = {"syntax": "liquid", "body": body, "locales": {"en": {"body": "Hi {{ name }}"}}}
    (await site.http.put("/v1/templates/sale", json=template)).raise_for_status()
    await add(site, "sale", {0: {}, 1: {}, 2: {"locale": "en"}, 3: {"locale": "en"}})
    file = "user,name,off\nsale-0,Kim,10%\nsale-1,Lee,\nsale-2,Ann,\nsale-3,,\n"
    fields = {"body": None, "template": "sale", "variables": {"shop": {"name": "가게"}}}
    campaign = await Campaign.of(site, file, **fields)
    # Only the English text needs a name, and without one the campaign would pause at that row.
    started = await campaign.do("start?skip_bad_rows=true")
    assert [each["row"] for each in started["report"]["bad_rows"]] == [5]
    await campaign.finished()
    assert sorted(map(said, arrivals(site, "sale"))) == ["Hi Ann", "가게", "가게 -10%"]


async def test_only_a_refusal_that_no_attribute_explains_pauses_an_audience():
    def refusal(field, known=()):
        batch = AudienceBatch([UserGroup(None, InvalidField(field, "is wrong"), [])], 0)
        return batch.new_refusal(Report(bad_rows=[BadRow(1, reason) for reason in known]))

    assert refusal("channel").field == "channel"
    assert refusal("to[0].variables.name") is None
    assert refusal("body", known=["body: is wrong"]) is None
