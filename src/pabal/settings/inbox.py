"""The `[inbox]` table."""

from typing import Annotated

from msgspec import Meta

from pabal.settings.table import SettingsTable


class InboxSettings(SettingsTable, frozen=True):
    """How long an inbox entry is kept. A change applies to entries stored after it."""

    days: Annotated[int, Meta(ge=1, le=3650)] = 90
