"""Builds the rules for an advertisement's text from the operator's settings."""

from pabal.domain.ad_wording import AdWording
from pabal.settings.model import Settings


def ad_wording(settings: Settings) -> AdWording:
    ads = settings.ads
    return AdWording(
        korean=settings.region == "KR",
        sender_name=ads.sender_name,
        sender_contact=ads.sender_contact,
        push_opt_out=ads.push_opt_out,
        opt_out_numbers={name: table.opt_out_number for name, _, table in settings.vendors},
        public_url=settings.public_url,
    )
