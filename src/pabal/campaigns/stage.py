"""The `campaigns` role: counts audiences, feeds running campaigns, and deletes unneeded rows."""

import time

from pabal.campaigns.audience_count import AudienceCounter
from pabal.campaigns.feeder import POLL_INTERVAL, Feeder
from pabal.campaigns.forecast import Forecaster
from pabal.campaigns.store import CampaignStore
from pabal.delivery.intake.validation import Validator
from pabal.delivery.routing.slots import open_vendors
from pabal.framework.wiring import Wiring
from pabal.settings.table import DAY

_KEEP_UNSENT = 7 * DAY
"""How long a campaign that ended early keeps its unsent recipients, for the export."""


async def add_campaigns(wiring: Wiring) -> None:
    vendors = await wiring.stack.enter_async_context(open_vendors(wiring.settings))
    validator = Validator(wiring.settings, vendors)
    feeder = Feeder(wiring, validator)
    counter = AudienceCounter(wiring, validator, await Forecaster.open(wiring))
    campaigns = CampaignStore(wiring.backends.database)
    wiring.repeat("campaigns", POLL_INTERVAL, feeder.feed)
    wiring.repeat("campaigns.count", POLL_INTERVAL, counter.count)
    wiring.repeat("campaigns.clear", 60, lambda: campaigns.clear_rows(time.time() - _KEEP_UNSENT))
