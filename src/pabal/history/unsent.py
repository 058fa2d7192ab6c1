"""Finds the messages that are still waiting to be sent, for counting what a hold covers."""

from pabal.domain.events import AcceptedMessage
from pabal.history.search import MessageSearch
from pabal.history.store import HistoryStore
from pabal.history.timeline import UNDER_WAY
from pabal.holds.rules import Selector

_MOST_OF_A_STATUS = 10_000


async def find_unsent(
    history: HistoryStore, selector: Selector
) -> tuple[list[AcceptedMessage], bool]:
    """Return the newest unsent messages of the selector's caller and campaign.

    The flag says whether these are all of them. Templates and lanes have no index, so the caller
    must check those.
    """
    message_ids, is_complete = set(), True
    for status in UNDER_WAY:
        search = MessageSearch(status=status, caller=selector.caller, campaign=selector.campaign)
        found = await history.search(search, _MOST_OF_A_STATUS + 1)
        message_ids.update(found[:_MOST_OF_A_STATUS])
        is_complete &= len(found) <= _MOST_OF_A_STATUS
    stored = await history.read_many(message_ids)
    return [message for message, _ in stored.values()], is_complete
