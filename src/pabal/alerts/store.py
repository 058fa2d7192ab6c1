"""The database's copy of the shared alert state."""

from sqlalchemy import Column, Double, Table, Text, select

from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata

alert_board = Table(
    "alert_board",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("keep_until", Double, nullable=False),
)


class AlertStore:
    """Keeps alert entries in the database, as named texts that expire."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def post(self, name: str, value: str, keep_until: float) -> None:
        change = {"value": value, "keep_until": keep_until}
        await self._database.change(
            self._database.backend.upsert(alert_board)
            .values(name=name, **change)
            .on_conflict_do_update(index_elements=alert_board.primary_key, set_=change)
        )

    async def read(self, now: float) -> list[str]:
        query = select(alert_board.c.value).where(alert_board.c.keep_until >= now)
        return await self._database.run(
            Workload.SETTINGS_READS, lambda connection: list(connection.scalars(query))
        )
