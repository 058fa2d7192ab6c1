"""What the channels that send to a phone number have in common."""

from functools import cache

from pabal.channels.base import AddressKind, ChannelSpec, Contacts
from pabal.infra.addresses import phone_number


class PhoneChannel(ChannelSpec):
    """A channel whose address is a phone number in E.164."""

    address_kinds = (AddressKind("phone", phone_number),)

    def user_address(self, user: str, profile: Contacts | None) -> str | None:
        return profile.phone if profile else None

    def example_address(self, region: str) -> str:
        return _example_mobile(region)


@cache
def _example_mobile(region: str) -> str:
    if region == "KR":  # Spares most installations the slow import.
        return "+821020000000"
    from phonenumbers import PhoneNumberType, example_number_for_type

    number = example_number_for_type(region, PhoneNumberType.MOBILE)
    return f"+{number.country_code}{number.national_number}" if number else "+12015550123"
