"""Keeps a campaign's attachments in the attachment store, and only their ids in the campaign."""

import time

from msgspec.structs import replace

from pabal.attachments.rules import attachments_of
from pabal.attachments.store import AttachmentStore, files_of
from pabal.campaigns.uploads import KEEP_UNSTARTED
from pabal.campaigns.views import CampaignRequest
from pabal.settings import Settings


async def keep_attachments(
    store: AttachmentStore, settings: Settings, request: CampaignRequest
) -> CampaignRequest:
    """Store a campaign's files, and return the request with ids in place of their content.

    They last until the campaign would expire if it were started as late as it now can be. Call it
    again whenever that time moves. Raises `InvalidField`.
    """
    if not request.attachments:
        return request
    checked = attachments_of(request.app, request.attachments)
    send_at = request.send_at.timestamp() if request.send_at else 0
    begins = max(time.time() + KEEP_UNSTARTED, send_at)
    ttl = request.ttl or settings.lanes[request.lane].ttl
    await store.keep(request.app, files_of(request.attachments, checked), begins + ttl)
    by_id = [
        replace(given, content=None, id=stored.id)
        for given, stored in zip(request.attachments, checked, strict=True)
    ]
    return replace(request, attachments=by_id)
