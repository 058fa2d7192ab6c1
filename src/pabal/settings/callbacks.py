from pabal.settings.table import Table


class CallbackSettings(Table, frozen=True):
    pass
