"""What advertisements need of the settings."""

import pytest
from msgspec import convert

from pabal.domain.messages import Content, InvalidField
from pabal.intake.requests import MessageRequest
from pabal.intake.validation import Validator
from pabal.pipeline.ads import ad_wording, default_time_zone
from pabal.pipeline.outlets import open_vendors
from pabal.providers.twilio.request import Form
from pabal.settings import BadSettings, Settings, load_settings
from pabal.settings.ads import AdSettings
from tests.support.site import open_site, phone, push, text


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


async def test_with_no_settings_a_push_is_taken_and_a_text_names_what_it_lacks(tmp_path):
    async with (
        open_site(tmp_path, start=False, providers={"android": {}, "twilio": {}}) as site,
        open_vendors(site.settings) as vendors,
    ):
        validator = Validator(site.settings, vendors)
    valid = validator.message(convert(push({"user": "u"}, lane="ad"), MessageRequest), {})
    assert valid.targets[0].content.title == "(광고) Order"
    for request in (text(phone()), push({"user": "u"}, fallback=["sms"])):
        with pytest.raises(InvalidField, match=r"twilio\.opt_out_number and ads\.sender_name"):
            validator.message(convert(request | {"lane": "ad"}, MessageRequest), {})


async def test_twilio_joins_a_title_and_a_body_under_one_label(tmp_path):
    async with open_site(tmp_path, start=False, providers={"twilio": {}}) as site:
        content = ad_wording(site.settings).labelled("sms", Content("할인", "오늘만"))
        form = Form(site.settings.providers["twilio"].settings, None)
    assert form.text_for(phone(), content) == "(광고) 할인\n오늘만"
