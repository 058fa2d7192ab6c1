from pathlib import Path
from typing import Self

from sqlalchemy import literal, select

from pabal.store import schema
from pabal.store.database import Database, Workload
from pabal.store.devices import Devices
from pabal.store.history import History
from pabal.store.keys import Keys
from pabal.store.postgres import Postgres
from pabal.store.sqlite import Sqlite


class Store:
    """The SQL database. It connects when first used, and again by itself after an outage.

    No call blocks the event loop. A call that fails or takes more than a few seconds raises
    `StoreUnavailable`. A change that raised it, or was cancelled, may still have been made.
    """

    def __init__(self, url: str) -> None:
        """`url` is a libpq URL. Raises `ValueError`, without quoting it, if it is malformed."""
        self._attach(Database(Postgres(url)))

    @classmethod
    def embedded(cls, path: Path) -> Self:
        """A store in a SQLite file, created if missing, that other processes may use too."""
        store = cls.__new__(cls)
        store._attach(Database(Sqlite(path)))
        return store

    def _attach(self, database: Database) -> None:
        self._database = database
        self.keys = Keys(database)
        self.devices = Devices(database)
        self.history = History(database)

    async def migrate(self) -> None:
        """Brings the schema up to date, all or nothing. It may take up to an hour.

        Processes that start together take turns. The schema of a newer release is left alone.
        """
        if await self._database.run(Workload.KEY_READS, schema.is_behind):
            backend = self._database.backend
            await self._database.run(
                Workload.CHANGES,
                lambda connection: schema.upgrade(connection, backend),
                time_limit=schema.TIME_LIMIT,
            )

    async def ping(self) -> None:
        query = select(literal(1))
        await self._database.run(Workload.KEY_READS, lambda connection: connection.scalar(query))

    async def close(self) -> None:
        """Waits for the calls under way. Later calls raise `StoreUnavailable`."""
        await self._database.close()
