from pabal.api.services import Routes


class HistoryRoutes(Routes):
    pass
