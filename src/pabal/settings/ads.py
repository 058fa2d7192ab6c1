"""The `[ads]` table."""

from typing import Annotated
from zoneinfo import available_timezones

from msgspec import Meta

from pabal.infra.field_errors import matching
from pabal.settings.table import SettingsTable

Line = Annotated[
    str,
    matching(r"^\S([^\x00-\x1f\x7f]*\S)?\Z", "one line of text, with no space at either end"),
    Meta(max_length=200),
]


class AdSettings(SettingsTable, frozen=True):
    """Who sends advertisements, as the law requires them to say, and when and how often."""

    sender_name: Line | None = None
    """Follows the label. In Korea a text and an email need it; a push shows its app."""
    sender_phone: Line | None = None
    """In Korea a push and an email need it. By default, the number that texts are sent from."""
    sender_email: Line | None = None
    """In Korea an email needs it. By default, the email provider's reply or sender address."""
    sender_address: Line | None = None
    """The postal address. In Korea an email needs it."""
    sender_contact: Line | None = None
    """A line for the foot of an email. It can stand in for the phone and postal address."""
    push_opt_out: Line = "수신거부: 설정 > 알림"
    """The last line of a push."""
    time_zone: str | None = None
    """Of recipients whose profile has none. By default, the region's."""
    daily_cap: Annotated[int, Meta(ge=1, le=100)] | None = None
    """Advertisements for one recipient of one app in their day, over all channels."""

    def __post_init__(self) -> None:
        if self.time_zone is not None and self.time_zone not in available_timezones():
            raise ValueError("time_zone must be a name such as Asia/Seoul")
