"""Refuses to send a campaign at a mistyped time, or a second time by accident. No I/O."""

from datetime import datetime
from hashlib import blake2b
from importlib.metadata import version
from operator import attrgetter

from msgspec.json import encode

from pabal.campaigns.rules import CampaignPlan
from pabal.domain.messages import InvalidField
from pabal.settings import Settings

LATEST_START = 300
"""Seconds after its `send_at` for which a campaign may still be created and started."""
REPEAT_WINDOW = 23 * 3600
"""Just under a day, so that a daily job is no repeat."""

_TEXT_AND_RECIPIENTS = attrgetter(
    *("app", "channel", "audience", "sheet", "columns", "reach.test", "reach.only_to"),
    *("title", "body", "html", "template", "template_version", "variables", "data"),
    *("image", "link", "attachments"),
)


def check_send_at(send_at: datetime | None, now: float) -> None:
    """Raise `InvalidField` if the time has passed."""
    if send_at and (late := now - send_at.timestamp()) > LATEST_START:
        ago = f"{late / 60:.0f} minutes" if late < 7200 else f"{late / 3600:,.0f} hours"
        raise InvalidField("send_at", f"was {ago} ago; give a later time, or none to send now")


def is_repeat(ours: CampaignPlan, other: CampaignPlan) -> bool:
    """Return whether two started campaigns send one text to the same people within a day."""
    sent_nothing = other.campaign.ended_at and not other.campaign.queued
    return (
        not (sent_nothing or ours.request.reach.test)
        and ours.campaign.file == other.campaign.file
        and abs(ours.begins_at - other.begins_at) < REPEAT_WINDOW
        and _TEXT_AND_RECIPIENTS(ours.request) == _TEXT_AND_RECIPIENTS(other.request)
    )


def validation_digest(settings: Settings) -> str:
    """Return a digest of all that decides whether a row is valid, apart from its campaign."""
    deciding = version("pabal"), settings.region, settings.ads, settings.providers
    return blake2b(encode(deciding, enc_hook=str, order="sorted"), digest_size=8).hexdigest()
