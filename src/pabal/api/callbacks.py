from pabal.api.services import Routes


class CallbackRoutes(Routes):
    pass
