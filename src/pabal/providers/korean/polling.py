"""Finding many receipts in few calls.

A vendor can list all that was sent in a few seconds, or one request's messages. The first is
cheap when most of those messages are awaited, and the second for stragglers. So we read the wide
listing while that has cost fewer calls than the narrow ones would, and then ask for the rest.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Sequence
from time import monotonic
from typing import NamedTuple

from pabal.domain.receipts import Awaited, Receipt, Result
from pabal.providers.vendor import Unreadable

logger = logging.getLogger(__name__)

SLOT = 5
"""The seconds of sending that one wide listing covers."""
PAGE_SIZE = 500
"""Rows hold the text, and this many of the longest still fit in one answer."""
CALLS_AT_ONCE = 8
MAX_NARROW_PAGES = 20


class ListedMessage(NamedTuple):
    """One message in a vendor's list of sent messages."""

    ticket: object
    vendor_id: str
    """The part before the first colon distinguishes attempts of the same delivery."""
    receipt: Receipt | None
    """None until the message has a final result."""


class ListingPage(NamedTuple):
    """One page of a vendor's list of sent messages. `next_cursor` is None on the last."""

    rows: list[ListedMessage]
    next_cursor: str | None


def period_of(slot: list[Awaited]) -> tuple[float, float]:
    """Return the range of Unix times in which the vendor accepted these deliveries.

    It starts a minute early for unanswered sends, whose `sent_at` is the time they timed out.
    """
    times = [one.sent_at for one in slot]
    return min(times) - (2 if slot[0].vendor_id else 60), max(times) + 2


class MessageListings(ABC):
    """The searches that a vendor offers over sent messages. A query is a path with parameters."""

    @abstractmethod
    def slot(self, awaited: Awaited) -> Hashable:
        """Return a key that is equal for all deliveries that one wide listing covers."""

    @abstractmethod
    def wide(self, slot: list[Awaited]) -> list[str]:
        """Return the queries that list everything sent in these deliveries' time slot."""

    @abstractmethod
    def narrow(self, awaited: Awaited) -> list[str]:
        """Return the queries that find one delivery, such as by its request's id."""

    @abstractmethod
    async def read(self, query: str, cursor: str | None, deadline: float) -> ListingPage:
        """Fetch one page of a query's results. Raises `Unreadable` if that fails."""


class ReceiptPoll:
    """One round of polling a vendor for the receipts of pending deliveries.

    It stops at the first failed call, since the vendor may be throttling us.
    """

    def __init__(
        self, listings: MessageListings, awaited: Sequence[Awaited], time_limit: float
    ) -> None:
        self._listings = listings
        self._deadline = monotonic() + time_limit
        self._awaited = {str(one.ticket): one for one in awaited}
        self._unseen = set(self._awaited)
        self._found: dict[str, Receipt] = {}
        self._call_slots = asyncio.Semaphore(CALLS_AT_ONCE)

    async def run(self, provider: str) -> list[Receipt]:
        """Return the receipts found within the time limit. A failed call is logged, not raised."""
        slots: dict[Hashable, set[str]] = defaultdict(set)
        for ticket, one in self._awaited.items():
            slots[self._listings.slot(one), one.vendor_id is None].add(ticket)
        try:
            async with asyncio.TaskGroup() as group:
                for tickets in slots.values():
                    group.create_task(self._search_slot(tickets, group))
        except* Unreadable as failures:
            code = str(failures.exceptions[0])
            logger.warning("could not poll receipts", extra={"provider": provider, "code": code})
        return list(self._found.values())

    async def _search_slot(self, tickets: set[str], group: asyncio.TaskGroup) -> None:
        slot = [self._awaited[ticket] for ticket in tickets]
        wide = self._listings.wide(slot)
        pages_each = (len(self._narrow_queries(tickets)) - 1) // len(wide)
        complete = [await self._search(query, tickets, pages_each) for query in wide]
        if all(complete) and slot[0].vendor_id is None:
            return  # The rest may never have arrived, and would cost a call each at every poll.
        for query, wanted in self._narrow_queries(tickets).items():
            group.create_task(self._search(query, wanted, MAX_NARROW_PAGES))

    def _narrow_queries(self, tickets: set[str]) -> dict[str, set[str]]:
        queries: dict[str, set[str]] = defaultdict(set)
        for ticket in tickets & self._unseen:
            for query in self._listings.narrow(self._awaited[ticket]):
                queries[query].add(ticket)
        return queries

    async def _search(self, query: str, tickets: set[str], max_pages: int) -> bool:
        """Read a listing until all `tickets` are seen, and return whether its end was reached."""
        cursor = None
        async with self._call_slots:
            for _ in range(max_pages):
                if tickets.isdisjoint(self._unseen) or monotonic() >= self._deadline:
                    break
                rows, cursor = await self._listings.read(query, cursor, self._deadline)
                for row in rows:
                    self._record(row)
                if cursor is None:
                    return True
        return False

    def _record(self, row: ListedMessage) -> None:
        """Keep the receipt of a pending delivery. Of other attempts, only a success counts."""
        ticket, receipt = row.ticket, row.receipt
        if not isinstance(ticket, str) or ticket not in self._awaited:
            return
        if receipt and receipt.result is Result.DELIVERED:
            self._found[ticket] = receipt
        elif self._awaited[ticket].is_another(row.vendor_id):
            return
        elif receipt:
            self._found.setdefault(ticket, receipt)
        self._unseen.discard(ticket)
