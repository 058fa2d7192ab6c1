"""Erases messages, or only a cancelled message's content, from every table that holds a copy.

A feature that stores a recipient or content by message id adds a line to `erase_related`, and for
content also to `_erase_content`.
"""

import time
from collections.abc import Collection
from functools import partial
from typing import get_args

from sqlalchemy import Connection

from pabal.dead_letters.store import erase_dead_letters
from pabal.delivery.fallback.tables import fallback_plans
from pabal.delivery.receipts.resend_store import erase_copies
from pabal.delivery.schedule.store import clear_cancelled, erase_parked
from pabal.digests.store import cancel_digest_item, erase_digest_items
from pabal.domain.events import AcceptedMessage
from pabal.domain.ids import CLOCK_SKEW
from pabal.domain.messages import DeviceKind
from pabal.erasure.old_pushes import identify_old_pushes
from pabal.history.erasure import Recipient, erase_content, scopes_of
from pabal.history.rows import HistoryRows
from pabal.history.store import HistoryWriter
from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import digest, first_id_at
from pabal.infra.sql.database import Database, Workload


class MessageEraser:
    """Erases messages from history and from the features that keep copies of them."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._history = HistoryWriter(database, erase_related)

    async def erase(
        self,
        app: str,
        recipients: Collection[Recipient],
        now: float,
        until: float,
        *,
        in_every_app: bool = False,
    ) -> None:
        """Erase the messages to these recipients that were accepted up to `now`.

        One that reaches history later, but before `until`, is erased on arrival. `in_every_app`
        also erases other apps' messages to the addresses. After a failure, repeat the whole call.
        """
        scopes = scopes_of(app, recipients, in_every_app)
        for recipient, scope in scopes.items():
            if recipient[0] in get_args(DeviceKind):
                await self._identify_old_pushes(scope, recipient)
        await self._history.erase(scopes, now, until)

    async def erase_cancelled(self, message: AcceptedMessage, ended: Collection[int]) -> None:
        """Remove a cancelled message's content from every table. Its timeline stays.

        Call it after the cancellation has committed, which is what keeps later copies out.
        `ended` has the ids of the deliveries whose final event is already recorded.
        """
        erase = partial(_erase_content, self._database.backend, message, ended)
        await self._database.run(Workload.CHANGES, erase)

    async def _identify_old_pushes(self, app: str | None, device: Recipient) -> None:
        after: str | None = first_id_at(0)
        while after:
            identify = partial(identify_old_pushes, self._database.backend, app, device, after)
            after = await self._database.run(Workload.HISTORY_WRITES, identify)


def erase_related(rows: HistoryRows, erased: Collection[AcceptedMessage]) -> None:
    """Erase what features other than history store about these messages."""
    connection, message_ids = rows.connection, [message.id for message in erased]
    erase_parked(connection, message_ids)
    erase_dead_letters(connection, message_ids)
    erase_copies(connection, message_ids)
    erase_digest_items(connection, message_ids)
    _empty_fallback_plans(rows.backend, connection, erased)


def _erase_content(
    backend: SqlBackend, message: AcceptedMessage, ended: Collection[int], connection: Connection
) -> None:
    if message.content:  # First, since history's lock comes before any other.
        erase_content(HistoryRows(backend, connection), message.id)
    clear_cancelled(connection, [message.id], time.time(), ended)
    erase_dead_letters(connection, [message.id])
    if message.category:
        cancel_digest_item(connection, message.id)
    _empty_fallback_plans(backend, connection, [message])


def _empty_fallback_plans(
    backend: SqlBackend, connection: Connection, stopped: Collection[AcceptedMessage]
) -> None:
    """Replace these messages' fallback plans with empty ones.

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
