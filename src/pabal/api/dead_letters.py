from pabal.api.services import Routes


class DeadLetterRoutes(Routes):
    pass
