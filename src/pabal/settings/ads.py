from pabal.settings.table import Table


class AdSettings(Table, frozen=True):
    pass
