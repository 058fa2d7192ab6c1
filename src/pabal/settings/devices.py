"""The `[devices]` table of the settings."""

from typing import Annotated

from msgspec import Meta

from pabal.settings.table import SettingsTable


class DeviceSettings(SettingsTable, frozen=True):
    """How long a device is kept."""

    days: Annotated[int, Meta(ge=30, le=36_500)] = 270
    """Since it was last registered. FCM expires an idle Android token after the same time."""
