"""Reading Solapi's paged lists, within its limit on list calls."""

from time import monotonic
from typing import Any
from urllib.parse import urlencode

from pabal.providers.http import Transport
from pabal.providers.korean import polling, reading
from pabal.providers.korean.opt_outs import opt_out_of
from pabal.providers.korean.reading import dig, objects
from pabal.providers.solapi import limits
from pabal.providers.solapi.settings import SolapiSettings
from pabal.providers.solapi.signing import iso_time, signed_headers
from pabal.providers.vendor import CallBudget, OptOutPage, Unreadable


class ListReader:
    """Fetches pages of Solapi's lists, waiting for the account's call budget before each."""

    def __init__(self, settings: SolapiSettings, transport: Transport, budget: CallBudget) -> None:
        self._settings = settings
        self._transport = transport
        self._budget = budget

    async def page(self, query: str, cursor: str | None, deadline: float) -> tuple[Any, str | None]:
        """Fetch one page of a list, and return it with the next cursor. Raises `Unreadable`."""
        max_wait = (deadline - monotonic()) / 2
        if refusal := await self._budget.acquire(limits.LIST, False, max_wait):
            raise Unreadable(refusal.code)
        path = f"{query}&{urlencode({'startKey': cursor})}" if cursor else query
        answer = await self._transport.get(path, deadline, signed_headers(self._settings))
        if wait := limits.retry_after(answer):
            self._budget.pause(limits.LIST, wait)
        page = reading.page_of(answer)
        next_key = dig(page, "nextKey")
        return page, next_key if next_key and isinstance(next_key, str) else None

    async def opt_outs(
        self, since: float | None, cursor: str | None, deadline: float
    ) -> OptOutPage:
        """Fetch one page of the account's 080 opt-outs, for all of its sender numbers."""
        filters = {"type": "DENIAL", "limit": polling.PAGE_SIZE}
        if since is not None:
            filters["dateCreated[gte]"] = iso_time(since)
        page, next_key = await self.page(f"/iam/v1/black?{urlencode(filters)}", cursor, deadline)
        rows = dig(page, "blackList")
        if not isinstance(rows, list):
            raise Unreadable("no_black_list")
        found = (
            opt_out_of(row.get("recipientNumber"), row.get("dateUpdated") or row.get("dateCreated"))
            for row in objects(rows)
        )
        return OptOutPage(list(filter(None, found)), next_key)
