"""Converts phone numbers and email addresses, as people type them, to one spelling each.

Errors name the cause and never quote the address, since they may be logged.
"""

import re
import unicodedata

import idna

from pabal.infra.unicode import visible

_LONGEST_TEXT = 400

# 010-59xx is left to the library, since only a part of that range is in use.
_KOREAN_MOBILE = re.compile(r"(0|\+82[ -]?)10[ -]?(?!59)([0-9]{4})[ -]?([0-9]{4})")
_SAVED_AS_A_FRACTION = re.compile(r"([0-9]+)\.0")
_SEPARATORS = frozenset("().·/−（）．／")
_PLUS_SIGNS = frozenset("+＋")

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_LABEL = "[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_NAMED_ADDRESS = re.compile(r"([^<>\x00-\x1f\x7f]*)<([^<>\x00-\x1f\x7f]*)>")
_is_mailbox = re.compile(rf"{_ATOM}(?:\.{_ATOM})*").fullmatch
_is_domain = re.compile(rf"(?:{_LABEL}\.)+(?=[a-z]){_LABEL}").fullmatch


def phone_number(text: str, region: str) -> str:
    """Return the number in E.164, or raise `ValueError`.

    A number with no country code is read as dialled in `region`, such as KR.
    """
    if mobile := _korean_mobile(text, region):
        return mobile
    keys = _dialled(_trimmed(text, "a phone number"))
    return _korean_mobile(keys, region) or _look_up(keys, region)


def email_address(text: str) -> str:
    """Return one plain ASCII address that is safe in a header, or raise `ValueError`.

    The part before the @ keeps its case. A display name, as in `Kim <kim@example.com>`, is dropped.
    """
    address = _without_name(_trimmed(text, "an email address"))
    if address.count("@") != 1:
        raise ValueError("an email address has one @; give one address, as in name@example.com")
    mailbox, domain = address.split("@")
    # Mail programs would decode "=?" as the start of other text.
    if not _is_mailbox(mailbox) or "=?" in mailbox:
        raise ValueError(
            "the part before the @ must be ASCII letters, digits and signs such as . _ + -"
            " with no space or bracket"
        )
    domain = _ascii_domain(domain)
    if len(mailbox) > 64 or len(mailbox) + len(domain) > 253:
        raise ValueError("an email address has at most 64 characters before the @, and 254 in all")
    return f"{mailbox}@{domain}"


def _korean_mobile(text: str, region: str) -> str | None:
    mobile = _KOREAN_MOBILE.fullmatch(text)
    if mobile and (region == "KR" or mobile[1] != "0"):
        return f"+8210{mobile[2]}{mobile[3]}"
    return None


def _without_name(text: str) -> str:
    if not (named := _NAMED_ADDRESS.fullmatch(text)):
        return text
    name, address = named[1].strip(" \"'"), named[2].strip()
    # A different address in the name leaves it unclear who is meant.
    return text if "@" in name and name.lower() != address.lower() else address


def _trimmed(text: str, what: str) -> str:
    """Remove invisible characters and outer spaces, and refuse empty or overlong text."""
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"this is too long to be {what}")
    if not text.isascii():
        text = visible(text)
    if not (text := text.strip()):
        raise ValueError(f"{what} cannot be empty")
    return text


def _dialled(text: str) -> str:
    """Return only the digits and any leading plus sign, and refuse letters and stray signs.

    The phonenumbers library would read letters as keypad digits, and skip other text.
    """
    if fraction := _SAVED_AS_A_FRACTION.fullmatch(text):
        return fraction[1]
    keys = ""
    for character in text:
        if character.isdecimal():
            keys += str(int(character))
        elif character in _PLUS_SIGNS and not keys:
            keys = "+"
        elif character.isalpha():
            raise ValueError("a phone number cannot hold letters or an extension")
        elif character not in _SEPARATORS and unicodedata.category(character) not in ("Pd", "Zs"):
            raise ValueError(f"a phone number cannot hold {_named(character)} there")
    return keys


def _named(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()


def _look_up(keys: str, region: str) -> str:
    import phonenumbers  # Slow to import, and most numbers never come here.

    try:
        number = phonenumbers.parse(keys, region)
    except phonenumbers.NumberParseException as error:
        if error.error_type == error.INVALID_COUNTRY_CODE:
            raise ValueError("the phone number has no known country code") from None
        raise ValueError("the phone number has too few or too many digits") from None
    if not phonenumbers.is_valid_number(number):
        raise ValueError(
            f"there is no such phone number under +{number.country_code}:"
            " check its prefix and its count of digits"
        )
    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)


def _ascii_domain(domain: str) -> str:
    try:
        # The standard library's codec follows older rules, which turn faß.de into another domain.
        encoded = domain.lower() if domain.isascii() else idna.encode(domain, uts46=True).decode()
    except UnicodeError:
        encoded = ""
    if not _is_domain(encoded):
        raise ValueError("the part after the @ must be a domain name, such as example.com")
    return encoded
