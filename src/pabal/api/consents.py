from pabal.api.services import Routes


class ConsentRoutes(Routes):
    pass
