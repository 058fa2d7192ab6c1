"""The `[history]` table."""

from typing import Annotated

from msgspec import Meta

from pabal.settings.table import SettingsTable


class HistorySettings(SettingsTable, frozen=True):
    """How long the history of messages is kept."""

    days: Annotated[int, Meta(ge=1, le=3650)] = 30
