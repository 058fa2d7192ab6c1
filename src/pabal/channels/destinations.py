"""Where text messages may go: the guard against SMS pumping and premium-rate fraud. No I/O."""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import InvalidField
from pabal.domain.policy import Decision, DeliveryFacts
from pabal.settings import Settings

_KOREAN_MOBILE = "+8210"


class _NumberRange(NamedTuple):
    country: str | None
    is_premium: bool


_KOREA = _NumberRange("KR", is_premium=False)


class TextDestinations:
    """Decides whether a phone number may be sent a text.

    A key's own countries, where given, take the place of those in the settings.
    """

    def __init__(self, settings: Settings) -> None:
        self.default_countries = frozenset(settings.sms.countries or [settings.region])

    def refusal(self, number: str, countries: Collection[str] | None) -> FinalOutcome | None:
        """Return why no text may go to this E.164 number, or None if one may."""
        country, is_premium = _range_of(number)
        if is_premium:
            return FinalOutcome.PREMIUM_NUMBER
        if country not in (countries or self.default_countries):
            return FinalOutcome.COUNTRY_NOT_ALLOWED
        return None

    def require(self, number: str, countries: Collection[str] | None) -> None:
        """Raise `InvalidField` for `phone` unless a text may go to this number."""
        if (refusal := self.refusal(number, countries)) is None:
            return
        reason = "is a premium-rate, satellite or other global number, which never gets a text"
        if refusal is FinalOutcome.COUNTRY_NOT_ALLOWED:
            allowed = ", ".join(sorted(countries or self.default_countries))
            whose = "this API key's countries" if countries else "the setting sms.countries"
            reason = f"is in {_range_of(number).country}, and texts go only to {allowed} ({whose})"
        raise InvalidField("phone", reason, refusal.name.lower())

    def check(self, facts: DeliveryFacts, now: float) -> Decision | None:
        """The policy check, which also sees numbers from profiles and fallbacks."""
        message = facts.message
        if message.channel != "sms":
            return None
        return self.refusal(facts.delivery.address, message.countries)


def _range_of(number: str) -> _NumberRange:
    return _KOREA if number.startswith(_KOREAN_MOBILE) else _look_up(number)


@lru_cache(maxsize=8192)  # A delivery is checked several times, and a look-up is slow.
def _look_up(number: str) -> _NumberRange:
    """Find the country by the whole number, since codes such as +1 and +44 span several."""
    import phonenumbers  # Slow to import, and most installations never come here.

    try:
        parsed = phonenumbers.parse(number)
    except phonenumbers.NumberParseException:
        return _NumberRange(None, is_premium=False)
    country = phonenumbers.region_code_for_number(parsed)
    return _NumberRange(
        country,
        is_premium=country == phonenumbers.REGION_CODE_FOR_NON_GEO_ENTITY
        or phonenumbers.number_type(parsed) == phonenumbers.PhoneNumberType.PREMIUM_RATE,
    )
