from pabal.settings.table import Table


class AlertSettings(Table, frozen=True):
    pass
