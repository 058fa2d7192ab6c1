"""Counts one lane's messages against recipient limits, also through a database outage."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from itertools import islice

from pabal.categories.count_store import CountRequest, RecipientCountStore, TallyKey
from pabal.categories.rules import Tally
from pabal.infra import metrics
from pabal.infra.sql.backend import StoreUnavailable

logger = logging.getLogger(__name__)

_PAUSE_IN_AN_OUTAGE = 1.0
_TIME_LIMIT, _TIME_LIMIT_IN_AN_OUTAGE = 3.0, 0.5
_MOST_REMEMBERED = 100_000
"""Counted messages that a process keeps in memory, for an outage."""
_MOST_UNSAVED = 20_000
_SAVED_AT_ONCE = 200


class WaitingCounter:
    """The counter of `bulk` and `ad`, whose messages wait while the database is unavailable."""

    def __init__(self, store: RecipientCountStore) -> None:
        self._store = store

    async def count(self, requests: list[CountRequest]) -> list[bool]:
        """Return whether each may be sent, or raise `StoreUnavailable`."""
        try:
            return (await self._store.count(requests, is_urgent=False)).allowed
        except StoreUnavailable as error:
            fields = {"cause": str(error), "count": len(requests)}
            logger.warning("recipient limits cannot be counted, so messages wait", extra=fields)
            await asyncio.sleep(_PAUSE_IN_AN_OUTAGE)  # Leaves most of a backlog in the log.
            raise


class RealtimeCounter:
    """The counter of `realtime`, whose login codes cannot wait for the database.

    It remembers the tallies that it last saw. During an outage it counts on from those, so each
    process keeps to the limit by itself, and afterwards it adds what it allowed to the database.
    """

    def __init__(self, store: RecipientCountStore) -> None:
        self._store = store
        self._is_failing = False
        self._tallies: OrderedDict[TallyKey, Tally] = OrderedDict()
        self._remembered = 0
        self._unsaved: dict[int, CountRequest] = {}
        """The requests that were allowed from memory, by delivery id."""

    async def count(self, requests: list[CountRequest]) -> list[bool]:
        """Return whether each may be sent."""
        try:
            return await self._count_in_database(requests)
        except StoreUnavailable as error:
            if not self._is_failing:
                logger.error(
                    "the database is unavailable; realtime counts recipient limits in memory",
                    extra={"cause": str(error)},
                )
            self._is_failing = True
            metrics.LIMITS_COUNTED_IN_MEMORY.inc(len(requests))
            return [self._count_in_memory(request, time.time()) for request in requests]

    async def save(self) -> None:
        """Add what was allowed during an outage to the database. Raises `StoreUnavailable`."""
        while self._unsaved:
            await self._count_in_database([])

    async def _count_in_database(self, requests: Sequence[CountRequest]) -> list[bool]:
        unsaved = list(islice(self._unsaved.values(), _SAVED_AT_ONCE))
        is_hurried = self._is_failing and requests
        results = await self._store.count(
            [*unsaved, *requests],
            is_urgent=True,
            time_limit=_TIME_LIMIT_IN_AN_OUTAGE if is_hurried else _TIME_LIMIT,
        )
        self._is_failing = False
        for request in unsaved:
            self._unsaved.pop(request.delivery.id, None)
        self._remember(results.tallies)
        return results.allowed[len(unsaved) :]

    def _count_in_memory(self, request: CountRequest, now: float) -> bool:
        message = request.delivery.message
        keys = request.tally_keys([message.to] if message.kind == "user" else [])
        tallies = {key: list(self._tallies.get(key, ())) for key in keys}
        is_allowed = request.count_in(list(tallies.values()), now)
        self._remember(tallies)
        if is_allowed and len(self._unsaved) < _MOST_UNSAVED:
            self._unsaved.setdefault(request.delivery.id, request._replace(allowed_at=now))
        return is_allowed

    def _remember(self, tallies: Mapping[TallyKey, Tally]) -> None:
        """Keep these tallies, and forget the least recently used ones beyond the bound."""
        for key, tally in tallies.items():
            self._remembered += len(tally) - len(self._tallies.pop(key, ()))
            if tally:
                self._tallies[key] = tally
        while self._remembered > _MOST_REMEMBERED:
            self._remembered -= len(self._tallies.popitem(last=False)[1])
