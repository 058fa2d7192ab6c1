from pabal.settings.table import Table


class HistorySettings(Table, frozen=True):
    pass
