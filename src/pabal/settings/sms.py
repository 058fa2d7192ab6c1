"""The `[sms]` table."""

from typing import Annotated

from msgspec import Meta

from pabal.settings.table import SettingsTable


class SmsSettings(SettingsTable, frozen=True):
    """Where text messages may go."""

    countries: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    """ISO 3166 codes. None stands for the `region` alone."""
