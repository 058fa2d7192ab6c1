from typing import Annotated

from msgspec import Meta

from pabal.settings.table import SettingsTable


class HistorySettings(SettingsTable, frozen=True):
    days: Annotated[int, Meta(ge=1, le=3650)] = 30
