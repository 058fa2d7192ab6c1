"""Records that a recipient opened a message, once, and counts it for the message's campaign."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from pabal.domain import ids
from pabal.domain.events import AcceptedMessage
from pabal.history.tables import campaign_opens, opens
from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.columns import label_digest
from pabal.infra.sql.database import Database, Workload


class OpenStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, message: AcceptedMessage, at: float, keep_until: float) -> None:
        """Record an open, unless the message has one."""
        backend = self._database.backend
        insert = backend.upsert(opens).values(id=message.id, at=at, keep_until=keep_until)

        def run(connection: Connection) -> None:
            added = connection.execute(insert.on_conflict_do_nothing().returning(opens.c.at)).all()
            if added and message.campaign:
                key = label_digest(message.campaign), int(ids.accepted_at(message.id))
                backend.add_counts(connection, campaign_opens, [(*key, 1)])

        await self._database.run(Workload.FOLLOW_UP_WRITES, run)

    async def opened_at(self, message_id: str) -> float | None:
        backend = self._database.backend
        found = await self._database.run(
            Workload.HISTORY_READS, lambda connection: open_times(backend, connection, [message_id])
        )
        return found.get(message_id)

    async def count_in(self, campaign: str) -> int:
        c = campaign_opens.c
        query = select(c.total).where(c.campaign_digest == label_digest(campaign))
        return await self._database.run(
            Workload.HISTORY_READS, lambda connection: sum(connection.scalars(query))
        )


def open_times(
    backend: SqlBackend, connection: Connection, message_ids: Collection[str]
) -> dict[str, float]:
    """Return when each of these messages was first opened, if it was."""
    if not message_ids:
        return {}
    query = select(backend.as_hex(opens.c.id), opens.c.at).where(opens.c.id.in_(message_ids))
    return dict(connection.execute(query).all())


def erase_opens(connection: Connection, message_ids: Collection[str]) -> None:
    connection.execute(opens.delete().where(opens.c.id.in_(message_ids)))
