"""Finds the message that a request names, waiting a few seconds if history is behind."""

import asyncio
import time

from pabal.domain import ids
from pabal.framework.http.problems import Problem
from pabal.history.retention import RetentionCutoff
from pabal.history.rows import MessageWithEvents
from pabal.history.store import HistoryStore
from pabal.settings import Settings

_POLL_DELAYS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.8)


def no_such_message() -> Problem:
    return Problem(404, "not_found", "There is no such message.", "id")


async def find_message(
    history: HistoryStore, settings: Settings, message_id: str
) -> MessageWithEvents:
    """Return a message and its events, or raise a `Problem`. The caller checks who may see it."""
    if not ids.is_message_id(message_id):
        raise no_such_message()
    pauses = iter(_POLL_DELAYS)
    while (found := await history.read(message_id)) is None:
        if not _is_recent(settings, message_id) or await history.is_erased(message_id):
            raise no_such_message()
        if (pause := next(pauses, None)) is None:
            raise Problem.try_again("history_behind", "History has not reached it yet.")
        await asyncio.sleep(pause)
    return found


def _is_recent(settings: Settings, message_id: str) -> bool:
    """Return whether a message with this id may still be on its way into history."""
    now = time.time()
    cutoff = RetentionCutoff.at(now, settings.history.days).cutoff
    oldest = max(now - settings.topics.retention, cutoff)
    return oldest <= ids.accepted_at(message_id) <= now + ids.CLOCK_SKEW
