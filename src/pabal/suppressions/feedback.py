"""Applies a bounce or a complaint to the suppression list and to its message's history."""

import asyncio
import time

from pabal.domain import ids
from pabal.domain.events import AcceptedMessage, DeliveryEvent
from pabal.framework.http.problems import Problem
from pabal.framework.wiring import Wiring
from pabal.history.store import HistoryStore
from pabal.history.timeline import timeline
from pabal.suppressions.rules import EmailFeedback
from pabal.suppressions.store import SuppressionStore

_HISTORY_POLL_DELAYS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.5)
_HISTORY_LAG = 600
"""Seconds after which a message that is not in history is taken to be unknown."""

SentEmail = tuple[AcceptedMessage, DeliveryEvent]
"""A message, and the call that gave it to a vendor."""


class FeedbackRecorder:
    """Records bounces and complaints. Recording one twice changes nothing."""

    def __init__(self, wiring: Wiring) -> None:
        self._topics, self._log = wiring.topics, wiring.backends.intake_log
        self._history = HistoryStore(wiring.backends.database)
        self._suppressions = SuppressionStore(wiring.backends.database)

    async def find(self, feedback: EmailFeedback) -> SentEmail | None:
        """Return the email that the feedback is about, or None if history has none.

        A bounce can overtake history, so this waits a few seconds, and then raises a 503.
        """
        message_id = feedback.message_id
        if not (message_id and ids.is_message_id(message_id)):
            return None
        for pause in _HISTORY_POLL_DELAYS:
            if found := await self._history.read(message_id):
                message, events = found
                if message.kind == "email" and message.to.lower() != feedback.email.lower():
                    return None
                if call := feedback.call_among(events):
                    return message, call
                if timeline(message, events).final:
                    return None
            elif abs(time.time() - ids.accepted_at(message_id)) > _HISTORY_LAG:
                return None
            await asyncio.sleep(pause)
        raise Problem.try_again("history_behind", "History does not show it as sent yet.")

    async def suppress(self, feedback: EmailFeedback, app: str | None, source: str) -> None:
        """Suppress the address for an app, or with None for all, unless it is not at fault."""
        if reason := feedback.suppression_reason:
            await self._suppressions.add(
                feedback.email, app, reason, feedback.code, source, time.time()
            )

    async def change_status(self, feedback: EmailFeedback, sent: SentEmail) -> None:
        """Add the feedback to the message's timeline, which also triggers its callback."""
        message, call = sent
        _, events = await self._history.read(message.id) or (None, [])
        event = feedback.event_after(message, call, time.time())
        if not any(each.receipt and each.status is event.status for each in events):
            await self._log.append(self._topics.to_history([event]))
