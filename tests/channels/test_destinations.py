import pytest

from pabal.channels.destinations import TextDestinations
from pabal.settings import BadSettings, Settings, load_settings
from pabal.settings.sms import SmsSettings

ABROAD = TextDestinations(Settings(sms=SmsSettings(("KR", "US", "GB"))))


def reason(destinations, number, countries=None):
    refusal = destinations.refusal(number, countries)
    return refusal and refusal.reason


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        ("+821020000000", None),
        ("+8250212345678", None),  # A 050 number, which stands in for a mobile one.
        ("+12015550123", None),
        ("+447400123456", None),
        ("+2348021234567", "country_not_allowed"),
        ("+18762101234", "country_not_allowed"),  # Jamaica, under +1.
        ("+15062345678", "country_not_allowed"),  # Canada.
        ("+447781123456", "country_not_allowed"),  # Guernsey, under +44.
        ("+999123", "country_not_allowed"),
        ("+449098790000", "premium_number"),
        ("+19002345678", "premium_number"),
        ("+82602345678", "premium_number"),
        ("+881612345678", "premium_number"),
        ("+870301234567", "premium_number"),
        ("+979123456789", "premium_number"),
    ],
)
def test_texts_go_only_to_ordinary_numbers_of_the_listed_countries(number, expected):
    assert reason(ABROAD, number) == expected


def test_the_default_is_the_region_alone():
    assert reason(TextDestinations(Settings()), "+12015550123") == "country_not_allowed"
    american = TextDestinations(Settings(region="US"))
    assert reason(american, "+12015550123") is None
    assert reason(american, "+821020000000") == "country_not_allowed"


def test_a_keys_countries_replace_the_settings_but_allow_no_premium_number():
    assert reason(ABROAD, "+2348021234567", ["NG"]) is None
    assert reason(ABROAD, "+821020000000", ["NG"]) == "country_not_allowed"
    assert reason(ABROAD, "+19002345678", ["US"]) == "premium_number"


def test_the_setting_takes_country_codes_in_either_case(tmp_path):
    file = tmp_path / "pabal.toml"
    file.write_text('[sms]\ncountries = ["kr", "JP"]')
    assert load_settings(file, {}).sms.countries == ("KR", "JP")
    file.write_text('[sms]\ncountries = ["UK"]')
    with pytest.raises(BadSettings, match=r"sms\.countries: 'UK'"):
        load_settings(file, {})
