"""The `campaigns` role."""

import time

from pabal.campaigns.feeder import LOOK_EVERY, Feeder
from pabal.campaigns.store import CampaignStore
from pabal.delivery.intake.validation import Validator
from pabal.delivery.routing.slots import open_vendors
from pabal.framework.wiring import Wiring
from pabal.settings.table import DAY

_KEEP_UNSENT = 7 * DAY
"""So long can the export of a campaign that ended early name those whom it never reached."""


async def add_campaigns(wiring: Wiring) -> None:
    vendors = await wiring.stack.enter_async_context(open_vendors(wiring.settings))
    feeder = Feeder(wiring, Validator(wiring.settings, vendors))
    campaigns = CampaignStore(wiring.backends.database)
    wiring.repeat("campaigns", LOOK_EVERY, feeder.feed)
    wiring.repeat("campaigns.clear", 60, lambda: campaigns.clear_rows(time.time() - _KEEP_UNSENT))
