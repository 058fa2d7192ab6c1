"""Builds the rules for an advertisement's text from the operator's settings."""

import re
from email.utils import parseaddr

from pabal.channels.ads import AdWording
from pabal.domain.messages import Channel
from pabal.settings.model import Settings

_PHONE = re.compile(r"(?<![0-9-])(?:\+[1-9]|0[1-9]|1[5-8])(?:[-. )]{0,2}[0-9]){6,13}")
_is_korean_number = re.compile(r"(\+82|[01])[- 0-9]{7,}").fullmatch


def ad_wording(settings: Settings) -> AdWording:
    """Build the wording rules. In Korea, missing sender details come from other settings."""
    ads, is_korean = settings.ads, settings.region == "KR"
    phone, email, address = ads.sender_phone, ads.sender_email, ads.sender_address
    if is_korean:
        contact = ads.sender_contact or ""
        domestic = filter(_is_korean_number, _vendor_values(settings, "sms", "sender"))
        phone = phone or next(iter([*_PHONE.findall(contact), *domestic]), None)
        mailboxes = _vendor_values(settings, "email", "reply_to", "sender")
        email = email or next((parseaddr(mailbox)[1] for mailbox in mailboxes), None)
        address = address or (contact if _has_postal_address(contact) else None)
    return AdWording(
        korean=is_korean,
        sender_name=ads.sender_name,
        sender_contact=ads.sender_contact,
        push_opt_out=ads.push_opt_out,
        opt_out_numbers={name: table.opt_out_number for name, _, table in settings.vendors},
        public_url=settings.public_url,
        sender_phone=phone,
        sender_email=email,
        sender_address=address,
    )


def _vendor_values(settings: Settings, channel: Channel, *fields: str) -> list[str]:
    """Returns these settings of the channel's vendors, where they have them."""
    tables = [table for _, _, table in settings.vendors if channel in table.channels()]
    values = (getattr(table, field, None) for table in tables for field in fields)
    return [value for value in values if isinstance(value, str)]


def _has_postal_address(contact: str) -> bool:
    """Guess whether the text has a street address: it has digits besides a phone number."""
    return any(map(str.isdigit, _PHONE.sub("", contact)))
