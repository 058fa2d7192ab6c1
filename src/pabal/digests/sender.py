"""Turns each window that has ended into one message."""

import logging
import secrets
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.json import Decoder
from msgspec.structs import replace

from pabal.delivery.intake.accepting import Intake, Origin
from pabal.delivery.intake.digest_parts import with_digest
from pabal.delivery.intake.preparing import RequestPreparer
from pabal.delivery.intake.requests import MessageRequest
from pabal.delivery.intake.validation import ValidRequest
from pabal.digests.rules import ITEM_COUNTS, DigestItem, final_event
from pabal.digests.store import DigestStore
from pabal.domain import ids
from pabal.domain.events import DeliveryEvent
from pabal.domain.final_outcomes import FinalOutcome
from pabal.domain.messages import InvalidField, Reach
from pabal.domain.policy import MessageFacts
from pabal.framework.backlog import StageLagReader
from pabal.framework.wiring import Wiring
from pabal.holds.follower import HoldFollower
from pabal.settings.table import DAY

logger = logging.getLogger(__name__)

_DIGESTS_AT_ONCE = 100
_decode_request = Decoder(MessageRequest).decode


class _Composed(NamedTuple):
    """A digest as intake takes it, unless there is none to send, and its messages' last events."""

    entry: tuple[Origin, ValidRequest, Iterator[int]] | None
    events: list[DeliveryEvent]


class DigestSender:
    """Sends digests as new messages.

    A digest's id and messages are stored before it is written to the log. After a crash it is
    written again with the same id, and dedup markers absorb the copy.
    """

    def __init__(self, wiring: Wiring, preparer: RequestPreparer) -> None:
        self._preparer = preparer
        self._store = DigestStore(wiring.backends.database)
        self._intake = Intake(wiring.settings, wiring.backends)
        self._log, self._topics = wiring.backends.log, wiring.topics
        self._lags = StageLagReader(wiring.settings)
        self._holds = wiring.shared(HoldFollower).in_force
        self._serials = ids.Serials(secrets.randbits)

    async def send_due(self) -> None:
        """Send the digest of every window that has ended."""
        now = time.time()
        if (due_at := await self._store.next_due()) is None or due_at > now:
            return
        # A window stays open while older messages are still in the log, as after a restart.
        due_by = now - ((await self._lags.read(["digests"]))["digests"].oldest_age or 0)
        while claimed := await self._store.claim(
            due_by, time.time(), self._new_id, _DIGESTS_AT_ONCE
        ):
            composed = [await self._compose(digest_id) for digest_id in claimed]
            await self._intake.append_each([each.entry for each in composed if each.entry])
            events = [event for each in composed for event in each.events]
            await self._log.append(self._topics.to_history(events))
            await self._store.finish(claimed)

    def _new_id(self) -> str:
        return ids.message_id(time.time_ns() // 1_000_000, self._serials.take(1, DAY))

    async def _compose(self, digest_id: str) -> _Composed:
        closed_at, included, events = ids.accepted_at(digest_id), [], []
        for item in await self._store.items(digest_id):
            if outcome := self._left_out(item, closed_at):
                events.append(final_event(item.message, outcome, closed_at))
            else:
                included.append(item)
        valid = await self._render(included) if included else None
        outcome = FinalOutcome.DIGESTED if valid else FinalOutcome.DIGEST_FAILED
        for item in included:
            events.append(
                final_event(item.message, outcome, closed_at, digest_id if valid else None)
            )
        if valid is None:
            return _Composed(None, events)
        newest, (accepted_ms, serial) = included[-1].message, ids.parts_of(digest_id)
        reach = Reach(newest.test, newest.only_to, newest.countries)
        origin = Origin(newest.caller, accepted_ms, self._intake.default_ttls, reach=reach)
        return _Composed((origin, valid, iter([serial])), events)

    def _left_out(self, item: DigestItem, now: float) -> FinalOutcome | None:
        """Return how a message ends if it joins no digest. A hold catches the digest instead."""
        if item.request is None:
            return FinalOutcome.CANCELLED
        if isinstance(stopped := self._holds.check(MessageFacts(item.message), now), FinalOutcome):
            return stopped
        return FinalOutcome.TTL_ELAPSED if now >= item.message.expires_at else None

    async def _render(self, included: Sequence[DigestItem]) -> ValidRequest | None:
        """Render the newest message's request as the digest, with as many items as will fit."""
        requests = [_decode_request(item.request or "") for item in included[-ITEM_COUNTS[0] :]]
        newest, items = requests[-1], [request.variables or {} for request in requests]
        for shown in sorted({min(count, len(items)) for count in ITEM_COUNTS}, reverse=True):
            variables = with_digest(items[-1], len(included), items[-shown:])
            try:
                [valid] = await self._preparer.prepare([replace(newest, variables=variables)])
            except InvalidField as error:
                cause = {"field": error.field, "code": error.code}
            else:
                return valid
        about = {"template": newest.template, "category": newest.category, "count": len(included)}
        logger.error("a digest cannot be rendered, so its messages fail", extra=about | cause)
        return None
