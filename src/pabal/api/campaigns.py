"""/v1/campaigns: make one, give it a file, read the dry run, then start it.

POST   /v1/campaigns                  CampaignRequest -> 201 CampaignProgress (`draft`)
PUT    /v1/campaigns/{id}/file        the file's bytes -> 202 CampaignProgress (poll if `checking`)
POST   /v1/campaigns/{id}/start       ?skip_bad_rows=true -> CampaignProgress
POST   /v1/campaigns/{id}/pause, /resume, /cancel -> CampaignProgress
GET    /v1/campaigns                  ?cursor= -> Campaigns
GET    /v1/campaigns/{id}             -> CampaignProgress
GET    /v1/campaigns/{id}/export      -> CSV
DELETE /v1/campaigns/{id}             one that has not started -> 204

The shapes are in `pabal.campaigns.shapes`.
"""

from pabal.api.services import Routes


class CampaignRoutes(Routes):
    pass
