from pabal.api.services import Routes


class CampaignRoutes(Routes):
    pass
