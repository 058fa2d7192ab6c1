"""Asking Twilio for the receipts that no webhook brought.

Twilio cannot be asked for a set of messages. So many are sought in its list of those sent at about
that time, and those which the list lacks are fetched one by one.
"""

import asyncio
import logging
import random
import re
from collections.abc import Callable, Iterator, Sequence
from time import gmtime, strftime
from typing import TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from pabal.domain.outcomes import Outcome
from pabal.domain.receipts import Awaited, Receipt
from pabal.providers.http import Transport
from pabal.providers.twilio import answers
from pabal.providers.twilio.answers import MessageState

logger = logging.getLogger(__name__)

LIST_THRESHOLD = 20
"""Up to this many messages are cheaper to fetch one by one than to find in the list."""
PAGE_SIZE = 1000
MAX_PAGES = 5
MAX_FETCHES = 200
FETCHES_AT_ONCE = 5
"""Twilio limits an account's concurrent requests, and sending needs them more."""
MARGIN = 5
"""Seconds added to each end of a listing's period, for clock skew and Twilio's queue."""

_is_sid = re.compile(answers.SID).fullmatch
_is_query = re.compile(r"[!-~]+").fullmatch
_Answer = TypeVar("_Answer")


class _MessagePage(Struct):
    messages: list[MessageState]
    next_page_uri: str | None = None


_decode_page = msgspec.json.Decoder(_MessagePage, strict=False).decode


class TwilioPoll:
    """One round of polling Twilio for the receipts of pending deliveries.

    `path` is that of the account's messages, without `.json`.
    """

    def __init__(
        self, transport: Transport, path: str, awaited: Sequence[Awaited], deadline: float
    ) -> None:
        self._transport = transport
        self._path = path
        self._deadline = deadline
        self._unseen = {a.vendor_id: a for a in awaited if a.vendor_id and _is_sid(a.vendor_id)}
        self._receipts: list[Receipt] = []
        self._failure: str | None = None

    async def run(self) -> list[Receipt]:
        """Return the receipts found before the deadline. A failed call is logged, not raised."""
        if len(self._unseen) > LIST_THRESHOLD:
            await self._read_list()
            self._failure = None  # A page can be too large or slow where one message is not.
        # At random, so that messages that never become final cannot use up every round.
        sids = iter(random.sample(list(self._unseen), min(len(self._unseen), MAX_FETCHES)))
        await asyncio.gather(*(self._fetch(sids) for _ in range(FETCHES_AT_ONCE)))
        if self._failure:
            logger.warning("could not poll Twilio for receipts", extra={"code": self._failure})
        return self._receipts

    async def _read_list(self) -> None:
        times = [awaited.sent_at for awaited in self._unseen.values()]
        since, until = _timestamp(min(times) - MARGIN), _timestamp(max(times) + MARGIN)
        query = urlencode({"DateSent>": since, "DateSent<": until, "PageSize": PAGE_SIZE})
        for _ in range(MAX_PAGES):
            page = await self._get(f".json?{query}", _decode_page)
            if page is None:
                return
            for state in page.messages:
                self._record(state)
            # The query alone, so that an answer cannot lead our credentials elsewhere.
            query = (page.next_page_uri or "").partition("?")[2]
            if len(self._unseen) <= LIST_THRESHOLD or not _is_query(query):
                return

    async def _fetch(self, sids: Iterator[str]) -> None:
        for sid in sids:
            if self._failure:
                return
            if state := await self._get(f"/{sid}.json", answers.decode_state):
                self._record(state)

    async def _get(self, tail: str, decode: Callable[[bytes], _Answer]) -> _Answer | None:
        answer = await self._transport.get(self._path + tail, self._deadline)
        if isinstance(answer, Outcome):
            code = answer.code
        elif answer.status == 404:
            return None  # Deleted from the account's log.
        elif answer.status != 200:
            code = f"http_{answer.status}"
        else:
            try:
                return decode(answer.body)
            except (ValueError, RecursionError):
                code = "unreadable_answer"
        self._failure = code
        return None

    def _record(self, state: MessageState) -> None:
        awaited = self._unseen.pop(state.sid, None)
        fields = state.sid, state.status, state.error_code
        if awaited and (found := answers.receipt(awaited.ticket, *fields)):
            self._receipts.append(found)


def _timestamp(at: float) -> str:
    return strftime("%Y-%m-%dT%H:%M:%SZ", gmtime(at))
