"""What advertisements need of the settings."""

import asyncio
import subprocess
import sys

import pytest
from msgspec import convert

from pabal.channels.registry import CHANNELS
from pabal.consent.ad_settings import ad_wording
from pabal.consent.ad_source import default_time_zone
from pabal.consent.rules import ConsentLevel, ConsentStatement
from pabal.consent.tables import subject_of
from pabal.delivery.intake.requests import MessageRequest
from pabal.delivery.intake.validation import Validator
from pabal.delivery.routing.slots import open_vendors
from pabal.domain.messages import Content, InvalidField
from pabal.providers.twilio.request import MessageForm
from pabal.settings import BadSettings, Settings, load_settings
from pabal.settings.ads import AdSettings
from tests.consent.test_ads import zone_where_it_is
from tests.support.site import open_site, phone, push, text
from tests.support.store import Store


@pytest.mark.parametrize(
    ("settings", "zone"),
    [
        (Settings(), "Asia/Seoul"),
        (Settings(region="JP"), "Asia/Tokyo"),
        (Settings(region="US"), "America/New_York"),
        (Settings(region="US", ads=AdSettings(time_zone="America/Denver")), "America/Denver"),
    ],
)
def test_a_recipient_with_no_time_zone_has_the_regions(settings, zone):
    assert default_time_zone(settings) == zone


@pytest.mark.parametrize("line", ['time_zone = "Seoul"', "daily_cap = 0", r'sender_name = "a\nb"'])
def test_a_bad_setting_stops_start_up_by_name(tmp_path, line):
    (tmp_path / "pabal.toml").write_text(f"[ads]\n{line}")
    with pytest.raises(BadSettings, match=line.split()[0]):
        load_settings(tmp_path / "pabal.toml", {})


async def test_with_no_settings_an_ad_is_refused_with_the_names_of_those_it_lacks(tmp_path):
    providers = {"android": {}, "twilio": {}, "mail": {}}
    async with (
        open_site(tmp_path, start=False, providers=providers) as site,
        open_vendors(site.settings) as vendors,
    ):
        validator = Validator(site.settings, vendors)
    for request, lacks in [
        (push({"user": "u"}), r"setting ads\.sender_phone$"),
        (text(phone()), r"twilio\.opt_out_number and ads\.sender_name$"),
        (
            push({"email": "kim@example.com"}, channel="email"),
            r"setting ads\.sender_name and ads\.sender_phone and ads\.sender_address$",
        ),
    ]:
        with pytest.raises(InvalidField, match=lacks):
            validator.message(convert(request | {"lane": "ad"}, MessageRequest), {})


@pytest.mark.parametrize(
    ("contact", "number", "address"),
    [
        ("Tel. 02-123-4567", "02-123-4567", None),
        ("04524 서울 중구 세종대로 110", None, "04524 서울 중구 세종대로 110"),
        ("세종대로 110, 1588-1234", "1588-1234", "세종대로 110, 1588-1234"),
    ],
)
def test_the_contact_line_gives_the_details_that_it_has(contact, number, address):
    wording = ad_wording(Settings(ads=AdSettings(sender_contact=contact)))
    assert (wording.sender_phone, wording.sender_address) == (number, address)


async def test_the_providers_senders_are_the_default_contacts(tmp_path):
    providers = {"solapi": {"sender": "02-1588-1234"}, "mail": {"sender": "가게 <ad@example.com>"}}
    async with open_site(tmp_path, start=False, providers=providers) as site:
        wording = ad_wording(site.settings)
    assert (wording.sender_phone, wording.sender_email) == ("02-1588-1234", "ad@example.com")


async def test_twilio_joins_a_title_and_a_body_under_one_label(tmp_path):
    async with open_site(tmp_path, start=False, providers={"twilio": {}}) as site:
        content = CHANNELS["sms"].label_ad(Content("할인", "오늘만"), ad_wording(site.settings))
        form = MessageForm(site.settings.providers["twilio"].settings, None)
    assert form.text_for(phone(), content) == "(광고) 할인\n오늘만"


RACER = """
import asyncio, sys
from pathlib import Path
from types import SimpleNamespace
from pabal.domain.messages import Content, Message
from pabal.domain.policy import DeliveryFacts
from pabal.consent.checks import AD_CHECKS, eligibility_in
from pabal.consent.ad_source import AdSource
from pabal.settings import Settings
from pabal.settings.ads import AdSettings
from pabal.infra.state.embedded import EmbeddedState
from pabal.infra.sql.database import Database
from pabal.infra.sql.sqlite import Sqlite

async def main(folder, name, zone):
    state, database = EmbeddedState(folder / "state.db"), Database(Sqlite(folder / "store.db"))
    settings = Settings(ads=AdSettings(daily_cap=3, time_zone=zone))
    ads = AdSource(settings, SimpleNamespace(state=state, database=database))
    messages = [
        Message(1, f"{name}{n:031x}", "shop", "push", "ad", "user", f"u{n % 20}", Content(), 9e9)
        for n in range(60)
    ]
    print("ready", flush=True)
    input()
    found = [DeliveryFacts(m, m.delivery_to("android", "t"), AD_CHECKS) for m in messages]
    await asyncio.gather(*map(ads.refresh, found))
    print(*(facts.message.to for facts in found if eligibility_in(facts).under_cap))
    for part in (ads, state, database):
        await part.close()

asyncio.run(main(Path(sys.argv[1]), *sys.argv[2:]))
"""


async def test_two_processes_that_race_share_one_daily_cap(tmp_path):
    users = [f"u{n}" for n in range(20)]
    store, agreed = (
        Store.embedded(tmp_path / "store.db"),
        ConsentStatement(ConsentLevel.ANY_TIME, 1, "test"),
    )
    await store.migrate()
    subjects = [subject_of("default", "push", user, is_user=True) for user in users]
    await store.consents.record([(subject, agreed) for subject in subjects], None)
    await store.close()

    racers, pipes = [], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    for name in "ab":
        command = sys.executable, "-c", RACER, tmp_path, name, zone_where_it_is(12)
        racers.append(await asyncio.create_subprocess_exec(*command, **pipes))
        assert await racers[-1].stdout.readline() == b"ready\n"
    answers = await asyncio.gather(*(racer.communicate(b"go\n") for racer in racers))
    assert sorted(b"".join(out for out, _ in answers).decode().split()) == sorted(users * 3)
