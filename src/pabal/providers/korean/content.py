"""Validation of recipients and AlimTalk content for the Korean vendors. No I/O."""

import re
from collections.abc import Mapping

from pabal.domain.messages import Channel, Content, InvalidField
from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.korean.text import kind_of
from pabal.providers.prices import BillingUnits

_MOBILE = "1[016789][0-9]{7,8}"
_is_mobile = re.compile(rf"\+82{_MOBILE}").fullmatch
# A 050 number stands in for a mobile one, to keep it private, and passes text messages on.
_receives_sms = re.compile(rf"\+82(?:{_MOBILE}|50[0-9]{{8,9}})").fullmatch


def national_number(channel: Channel, address: str) -> str:
    """Convert an E.164 number to national form, as in 01012345678.

    Raises `InvalidField` for a number that the channel cannot reach.
    """
    if channel == "alimtalk":
        if not _is_mobile(address):
            raise InvalidField("to", "must be a Korean mobile number to get an AlimTalk")
    elif not _receives_sms(address):
        raise InvalidField("to", "must be a Korean mobile or 050 number for this provider")
    return f"0{address[3:]}"


def alimtalk_parts(provider: str, content: Content, limit: int) -> tuple[str, dict[str, str]]:
    """Return the provider's id for the AlimTalk template, and the template's variables.

    Raises `InvalidField` if the provider has no id, the text exceeds `limit` characters, or a value
    contains a variable's placeholder.
    """
    alimtalk = content.alimtalk
    if alimtalk is None or not alimtalk.templates.get(provider):
        raise InvalidField("template", f"has no AlimTalk template id for provider {provider}")
    if (length := len(content.body or "")) > limit:
        raise InvalidField("body", f"is {length:,} characters; an AlimTalk holds {limit:,}")
    if alimtalk.is_finished and not content.body:
        raise InvalidField("body", "is required in an AlimTalk")
    variables = alimtalk.variables
    for name, value in variables.items():
        # The vendor fills in the template, and might fill in such a value as well.
        if "#{" in value and any(f"#{{{other}}}" in value for other in variables):
            raise InvalidField("template", f"the value of {name} names a variable")
    return alimtalk.templates[provider], variables


def alimtalk_buttons(content: Content, keys: Mapping[str, str]) -> list[dict[str, str]]:
    """Return an AlimTalk's buttons, each field under the vendor's name for it in `keys`."""
    return [
        {key: value for field, key in keys.items() if (value := getattr(button, field))}
        for button in (content.alimtalk.buttons if content.alimtalk else ())
    ]


def is_finished_alimtalk(content: Content) -> bool:
    """Return whether the vendor gets the whole text and buttons, and fills in nothing itself."""
    return content.alimtalk is not None and content.alimtalk.is_finished


def korean_billing_units(channel: Channel, content: Content) -> BillingUnits:
    """Return what a Korean vendor bills: one SMS, LMS or AlimTalk, whatever its length."""
    return BillingUnits("lms" if channel == "sms" and kind_of(content) == "LMS" else channel)


def unsupported_outcome(error: InvalidField | UnicodeError) -> Outcome:
    """Return the outcome for content that this vendor cannot carry, so that another is tried."""
    return Outcome(Verdict.ELSEWHERE, f"unfit_{getattr(error, 'field', 'body')}")
