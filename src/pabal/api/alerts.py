from pabal.api.services import Routes


class AlertRoutes(Routes):
    pass
