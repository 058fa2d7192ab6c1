"""Traffic that uses one feature each, beside the mix of `tests.chaos.traffic`."""

from tests.chaos.workloads.callbacks import Callbacks
from tests.chaos.workloads.campaigns import Campaigns
from tests.chaos.workloads.digests import Digests
from tests.chaos.workloads.floods import Floods
from tests.chaos.workloads.limits import Limits
from tests.chaos.workloads.owners import ChangingOwners
from tests.chaos.workloads.request_topic import RequestTopic

WORKLOADS = [Callbacks, ChangingOwners, Limits, Digests, RequestTopic, Campaigns, Floods]
"""A flood comes last, so that it is still in the log when the fault begins."""
