"""Removes the content of a cancelled message from the tables that may hold a copy."""

import time
from collections.abc import Collection

from sqlalchemy import Connection

from pabal.dead_letters.store import erase_letters
from pabal.delivery.fallback.tables import fallback_plans
from pabal.delivery.schedule.store import clear_cancelled
from pabal.domain.events import AcceptedMessage
from pabal.domain.ids import CLOCK_SKEW
from pabal.history.rows import HistoryRows
from pabal.history.tables import messages
from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import digest


def erase_content(message: AcceptedMessage, ended: Collection[int], rows: HistoryRows) -> None:
    """Call it once the cancellation has committed, which keeps later copies out."""
    connection = rows.connection
    clear_cancelled(connection, [message.id], time.time(), ended)
    erase_letters(connection, [message.id])
    erase_plans(rows.backend, connection, [message])
    if message.content:
        connection.execute(
            messages.update().where(messages.c.id == message.id).values(content=None)
        )


def erase_plans(
    backend: SqlBackend, connection: Connection, stopped: Collection[AcceptedMessage]
) -> None:
    """Empties these messages' fallback plans.

    The first plan stored stays, so an empty one also keeps out a plan that is still in the log.
    """
    empty = [
        (digest(message.id, channel), None, message.expires_at + CLOCK_SKEW)
        for message in stopped
        for channel in (message.channel, *message.fallback)[:-1]
    ]
    if empty:
        backend.insert_new(connection, fallback_plans, empty)
        theirs = backend.one_of(fallback_plans.c.id, [key for key, _, _ in empty])
        connection.execute(fallback_plans.update().where(theirs).values(record=None))
