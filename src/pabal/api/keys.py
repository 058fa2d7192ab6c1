from pabal.api.services import Routes


class KeyRoutes(Routes):
    pass
