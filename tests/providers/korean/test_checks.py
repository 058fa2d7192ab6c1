"""Settings, and what each vendor says it can carry."""

import pytest
from msgspec import ValidationError
from msgspec.structs import replace
from rich.pretty import pretty_repr

from pabal.domain.messages import AlimTalk, Content, InvalidField
from pabal.domain.outcomes import Verdict
from pabal.providers.korean.settings import sender_digits
from pabal.providers.vendor import BadCredentials
from tests.providers.korean.samples import (
    LONG,
    TABLES,
    TALK,
    TEXT,
    adapter_of,
    delivery,
    settings_of,
)

MOBILE = "+821012345678"
NO_SMS = dict.fromkeys(["app_key", "secret_key", "sender"])
NO_ALIMTALK = dict.fromkeys(["alimtalk_app_key", "alimtalk_secret_key", "sender_key"])
both = pytest.mark.parametrize("name", TABLES)


@pytest.mark.parametrize(
    ("typed", "digits"),
    [
        ("02-1588-1234", "0215881234"),
        ("(02) 123.4567", "021234567"),
        ("1588–1234", "15881234"),
        ("+82 1588 1234", "15881234"),
        ("+82 (0)10-1234-5678", "01012345678"),
        ("０１０－１２３４－５６７８", "01012345678"),
        ("016-123-4567", "0161234567"),
    ],
)
def test_a_sender_is_read_as_people_type_it(typed, digits):
    assert sender_digits(typed) == digits


@pytest.mark.parametrize(
    ("name", "change", "channels"),
    [
        ("solapi", {}, ("sms", "alimtalk")),
        ("solapi", {"pf_id": None}, ("sms",)),
        ("nhn", {}, ("sms", "alimtalk")),
        ("nhn", NO_ALIMTALK, ("sms",)),
        ("nhn", NO_SMS, ("alimtalk",)),
    ],
)
async def test_the_keys_given_decide_the_channels(name, change, channels):
    adapter = adapter_of(name, TABLES[name] | change)
    assert adapter.settings.channels() == channels
    for channel, content in [("sms", TEXT), ("alimtalk", TALK)]:
        if channel not in channels:
            with pytest.raises(InvalidField, match=name):
                adapter.check(channel, MOBILE, content)
            assert (await adapter.send(delivery(content), LONG)).verdict is Verdict.ELSEWHERE
    await adapter.close()


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("solapi", {"sender": "Pabal"}, "sender must be"),
        ("solapi", {"api_key": "hush, date=1"}, "api_key must be"),
        ("solapi", {"api_secret": ""}, "api_secret must be"),
        ("solapi", {"webhook_secret": ""}, "webhook_secret must be"),
        ("solapi", {"url": "http://sms.example"}, "url must use https"),
        ("nhn", {"secret_key": "hush\r\nx: y"}, "secret_key must be"),
        ("nhn", {"sender": "+1 415 555 0100"}, "sender must be"),
        ("nhn", {"sender": None}, "sender must be given too"),
        ("nhn", {"alimtalk_app_key": None}, "alimtalk_app_key must be given too"),
        ("nhn", NO_SMS | NO_ALIMTALK, "give app_key"),
        ("nhn", {"alimtalk_limit": 0}, "alimtalk_limit"),
    ],
)
def test_a_bad_setting_is_named_and_not_shown(name, change, reason):
    with pytest.raises(ValidationError, match=reason) as refusal:
        settings_of(name, TABLES[name] | change)
    assert "hush" not in str(refusal.value)


@both
@pytest.mark.parametrize("show", [repr, str, pretty_repr])
def test_secrets_are_not_printed(name, show):
    shown = show(settings_of(name, TABLES[name]))
    assert "Settings(" in shown
    assert "hush" not in shown


@both
def test_a_missing_ca_file_stops_start_up(name, tmp_path):
    with pytest.raises(BadCredentials, match="ca_file"):
        adapter_of(name, TABLES[name] | {"ca_file": str(tmp_path / "none.pem")})


def talk(**fields):
    return replace(TALK, alimtalk=replace(TALK.alimtalk, **fields))


@both
@pytest.mark.parametrize(
    ("channel", "address", "content", "field"),
    [
        ("sms", MOBILE, TEXT, None),
        ("sms", "+8250412345678", TEXT, None),
        ("sms", "+14155550100", TEXT, "to"),
        ("sms", "+8215881234", TEXT, "to"),
        ("sms", "+82212345678", TEXT, "to"),
        ("sms", MOBILE, Content(body="똠양꿍"), "body"),
        ("sms", MOBILE, Content(body="가" * 1001), "body"),
        ("sms", MOBILE, Content("가" * 21, "a"), "title"),
        ("alimtalk", MOBILE, replace(TALK, body="똠😀" * 500), None),
        ("alimtalk", MOBILE, replace(TALK, body="a" * 1001), "body"),
        ("alimtalk", "+8250412345678", TALK, "to"),
        ("alimtalk", MOBILE, Content(alimtalk=AlimTalk({"another": "T1"})), "template"),
        ("alimtalk", MOBILE, talk(variables={"name": "#{code}", "code": "1"}), "template"),
        ("alimtalk", MOBILE, talk(variables={"name": "#{1}"}), None),
    ],
)
async def test_what_is_refused_by_check_is_never_sent(name, channel, address, content, field):
    adapter = adapter_of(name, TABLES[name])
    if field is None:
        assert adapter.check(channel, address, content) is None
    else:
        with pytest.raises(InvalidField) as refusal:
            adapter.check(channel, address, content)
        assert refusal.value.field == field
        outcome = await adapter.send(delivery(content, address=address), LONG)
        assert (outcome.verdict, outcome.code) == (Verdict.ELSEWHERE, f"unfit_{field}")
    await adapter.close()


@both
def test_the_length_of_an_alimtalk_is_a_setting(name):
    adapter = adapter_of(name, TABLES[name] | {"alimtalk_limit": 1300})
    adapter.check("alimtalk", MOBILE, replace(TALK, body="가" * 1300))
    with pytest.raises(InvalidField, match=r"1,301 characters.*1,300"):
        adapter.check("alimtalk", MOBILE, replace(TALK, body="가" * 1301))


def test_a_sender_copied_with_invisible_marks_is_read():
    assert sender_digits("\u202d02-1588-1234\u202c") == "0215881234"
