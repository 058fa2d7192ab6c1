"""Polls a vendor's opt-out list, so that a refusal made there stops ads through every vendor."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from pabal.domain.receipts import Receipt, ReceivedReceipt
from pabal.infra.tasks import in_own_task
from pabal.providers.adapter_errors import report_adapter_error
from pabal.providers.vendor import OptOut, OptOutPage, Unreadable, Vendor

logger = logging.getLogger(__name__)

OVERLAP = 900.0
"""Seconds that each read goes back before the last, for late entries and the vendor's clock."""
FULL_READ_INTERVAL = 86_400.0
MAX_PAGES = 20_000
TIME_LIMIT = 10.0


@dataclass(slots=True)
class _Read:
    """One pass over the list, or over its entries from `since` on."""

    began: float
    since: float | None
    cursor: str | None = None
    pages: int = 0
    recent: set[OptOut] = field(default_factory=set)
    """The entries seen that the next read will overlap."""


class OptOutPoller:
    """Publishes each entry of a vendor's opt-out list as a refusal, dated when it was made.

    Recording a refusal again changes nothing, and never overrides a later consent. So no position
    is stored: the whole list is read at the start and daily, and only its end in between.
    """

    def __init__(
        self, vendor: Vendor[Any], publish: Callable[[list[ReceivedReceipt]], Awaitable[None]]
    ) -> None:
        self.vendor = vendor
        self._publish = publish
        self._read: _Read | None = None
        self._last: _Read | None = None
        self._full_read_at = 0.0
        self._failures = 0

    async def poll(self) -> None:
        """Reads to the end of the list. After a failure, the next call resumes at that page."""
        read = self._read = self._read or self._next_read()
        while page := await self._fetch(read):
            await self._report(read, page.opt_outs)
            read.cursor, read.pages = page.next_cursor, read.pages + 1
            if read.cursor is None:
                self._read, self._last = None, read
                if read.since is None:
                    self._full_read_at = read.began
                return

    def _next_read(self) -> _Read:
        now = time.time()
        if self._last is None or now >= self._full_read_at + FULL_READ_INTERVAL:
            return _Read(now, since=None)
        return _Read(now, since=self._last.began - OVERLAP)

    async def _fetch(self, read: _Read) -> OptOutPage | None:
        vendor = self.vendor
        try:
            if read.pages >= MAX_PAGES:
                raise Unreadable("too_many_pages")
            async with asyncio.timeout(TIME_LIMIT + 1):
                page = await in_own_task(vendor.poll_opt_outs(read.since, read.cursor, TIME_LIMIT))
            if page.next_cursor is not None and page.next_cursor == read.cursor:
                raise Unreadable("page_repeated")
        except Unreadable as error:
            self._note_failure(str(error))
        except Exception as error:
            self._note_failure(report_adapter_error(vendor.name, error))
        else:
            self._failures = 0
            return page
        return None

    def _note_failure(self, code: str) -> None:
        self._failures += 1
        if self._failures > 1:
            self._read = None  # The cursor itself may be what the vendor refuses.
        fields = {"provider": self.vendor.name, "code": code, "failures": self._failures}
        logger.warning("could not read a vendor's opt-out list", extra=fields)

    async def _report(self, read: _Read, opt_outs: list[OptOut]) -> None:
        known = self._last.recent if self._last else set()
        now = time.time()
        reports = [
            ReceivedReceipt(
                self.vendor.name, _plausible(each.at, now), Receipt.opt_out(each.address)
            )
            for each in opt_outs
            if each not in known
        ]
        if reports:
            await self._publish(reports)
        read.recent.update(each for each in opt_outs if each.at >= read.began - OVERLAP)


def _plausible(at: float, now: float) -> float:
    """Return `at`, or `now` if it is implausible: a future refusal would override consents."""
    return at if 0 <= at <= now + OVERLAP else now
