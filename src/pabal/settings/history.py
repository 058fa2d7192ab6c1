from typing import Annotated

from msgspec import Meta

from pabal.settings.table import Table


class HistorySettings(Table, frozen=True):
    days: Annotated[int, Meta(ge=1, le=3650)] = 30
