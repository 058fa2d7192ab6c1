import email
import email.policy
import re
import subprocess
import sys
from contextlib import suppress

import phonenumbers
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pabal.infra.addresses import email_address, phone_number


@pytest.mark.parametrize(
    "typed",
    [
        "010-1234-5678",
        "01012345678",
        "+821012345678",
        "+82 10 1234 5678",
        "+82 (0)10-1234-5678",
        "+82 010 1234 5678",
        "(+82) 10-1234-5678",
        "821012345678",
        "82-010-1234-5678",
        "001 82 10 1234 5678",
        " 010 1234 5678\r\n",
        "010.1234.5678",
        "010–1234−5678",
        "010\xa01234\u30005678",
        "０１０－１２３４－５６７８",
        "＋８２ １０ １２３４ ５６７８",
        "\u202d010-1234-5678\u202c",
        "\ufeff\u200e+82 10\u200b-1234-5678",
        "\u3164010-1234\ufe0f-5678\u034f",
        "1012345678",
        "1012345678.0",
    ],
)
def test_numbers_as_people_type_them_are_one_recipient(typed):
    assert phone_number(typed, "KR") == "+821012345678"


@pytest.mark.parametrize(
    ("typed", "region", "number"),
    [
        ("(415) 555-2671", "US", "+14155552671"),
        ("+1 415 555 2671", "KR", "+14155552671"),
        ("+82 10-1234-5678", "US", "+821012345678"),
        ("01012345678", "EG", "+201012345678"),
        ("02-123-4567", "KR", "+8221234567"),
        ("111234567.0", "KR", "+82111234567"),
    ],
)
def test_the_region_applies_only_without_a_country_code(typed, region, number):
    assert phone_number(typed, region) == number


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        (" ", "empty"),
        ("010-1234-567O", "letters"),
        ("+1 800 FLOWERS", "letters"),
        ("010-1234-5678 ext. 9", "extension"),
        ("1.01235E+09", "letters"),
        ("010-1234-5678#9", "NUMBER SIGN"),
        ("010-1234-5678,9", "COMMA"),
        ("010-1234-567⑧", "CIRCLED DIGIT"),
        ("010+1234-5678", "PLUS SIGN"),
        ("010-1234-56789", "no such phone number"),
        ("010-1234", "no such phone number"),
        ("010-1234-5678 / 010-1234-5679", "too many"),
        ("+999 1234 5678", "country code"),
        ("1234" * 1000, "too long"),
    ],
)
def test_a_bad_number_is_refused_with_the_cause_and_not_quoted(typed, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        phone_number(typed, "KR")
    assert "1234" not in str(refusal.value)


def assert_agrees_with_the_library(typed, region):
    ours = theirs = None
    with suppress(ValueError):
        ours = phone_number(typed, region)
    with suppress(phonenumbers.NumberParseException):
        number = phonenumbers.parse(typed, region)
        if phonenumbers.is_valid_number(number):
            theirs = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)
    assert ours == theirs


@given(
    st.from_regex(r"(0|\+82[ -]?)10[ -]?[0-9]{3,5}[ -]?[0-9]{4}", fullmatch=True),
    st.sampled_from(["KR", "US", "EG", "CN"]),
)
def test_the_fast_path_agrees_with_the_library(typed, region):
    assert_agrees_with_the_library(typed, region)


def test_the_fast_path_agrees_with_the_library_on_every_range():
    for block in range(1000):
        assert_agrees_with_the_library(f"010-{block:03}0-0000", "KR")


def test_a_korean_mobile_number_does_not_load_the_library():
    program = (
        "import sys; from pabal.infra.addresses import phone_number;"
        "phone_number('010-1234-5678', 'KR'); assert 'phonenumbers' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@given(st.text() | st.text("0123456789+ -().０٣", max_size=16))
@example("+82 (0)2 123 4567")
def test_any_text_is_refused_or_becomes_a_number_that_reads_as_itself(typed):
    try:
        number = phone_number(typed, "KR")
    except ValueError:
        return
    assert re.fullmatch(r"\+[0-9]+", number)
    assert phone_number(number, "US") == number


@pytest.mark.parametrize(
    ("typed", "address"),
    [
        (" Kim.Minji+shop@Example.COM\n", "Kim.Minji+shop@example.com"),
        ("\u202ao'neil@example.com\u202c", "o'neil@example.com"),
        ("kim@한국.kr", "kim@xn--3e0b707e.kr"),
        ("kim@ＥＸＡＭＰＬＥ。com", "kim@example.com"),
        ("kim@faß.de", "kim@xn--fa-hia.de"),
        ("Kim <kim@example.com>", "kim@example.com"),
        ('"김, 민지"<kim@Example.com>', "kim@example.com"),
        ("<kim@example.com>", "kim@example.com"),
        ('"kim@example.com" <kim@example.com>', "kim@example.com"),
    ],
)
def test_an_email_address_has_one_spelling(typed, address):
    assert email_address(typed) == address


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "minji",
        "@example.com",
        "minji@",
        "minji@localhost",
        "minji@example..com",
        "minji@-example.com",
        "minji@127.0.0.1",
        "minji@[127.0.0.1]",
        "minji.@example.com",
        "minji kim@example.com",
        '"minji"@example.com',
        "민지@example.com",
        "Minji <minji@example.com>, Lee <lee@example.com>",
        "lee@example.com, Minji <minji@example.com>",
        "lee@example.com <minji@example.com>",
        "Minji\r\nBcc: Lee <minji@example.com>",
        "minji@example.com, lee@example.com",
        "lee,minji@example.com",
        "minji@example.com\r\nBcc: lee",
        "minji\n@example.com",
        "minji@한국.kr\r\nBcc: lee",
        "minji@\ud800.com",
        "=?utf-8?q?minji=40a.com=2C?=@example.com",
        "minji" * 13 + "@example.com",
        "minji@" + "example." * 31 + "com",
    ],
)
def test_anything_but_one_plain_address_is_refused_and_not_quoted(typed):
    with pytest.raises(ValueError, match=r"@|empty") as refusal:
        email_address(typed)
    assert "minji" not in str(refusal.value)


@given(st.text('ab.+=?"<>,;:()\\ \r\n\0한', max_size=3), st.text("aB.-한 \n>,", max_size=2))
def test_an_accepted_address_is_one_recipient_in_a_header(mailbox, domain):
    try:
        address = email_address(f"k{mailbox}@e{domain}.com")
    except ValueError:
        return
    parsed = email.message_from_string(f"To: {address}\n\n", policy=email.policy.strict)
    assert parsed.keys() == ["To"]
    assert [found.addr_spec for found in parsed["To"].addresses] == [address]
    assert email_address(address) == address
