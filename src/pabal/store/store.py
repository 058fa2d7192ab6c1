from pathlib import Path
from typing import Self

from sqlalchemy import literal, select, tuple_

from pabal.store import schema, tables
from pabal.store.addresses import Addresses
from pabal.store.alerts import Alerts
from pabal.store.audit import Audit
from pabal.store.callbacks import Callbacks
from pabal.store.campaigns import Campaigns
from pabal.store.consents import Consents
from pabal.store.database import Database, Workload
from pabal.store.dead_letters import DeadLetters
from pabal.store.devices import Devices
from pabal.store.fallbacks import Fallbacks
from pabal.store.history import History
from pabal.store.holds import Holds
from pabal.store.idempotency import IdempotencyKeyStore
from pabal.store.keys import Keys
from pabal.store.postgres import Postgres
from pabal.store.receipts import Receipts
from pabal.store.resends import ResendCopies
from pabal.store.routes import Routes
from pabal.store.sessions import SessionRecords
from pabal.store.sqlite import Sqlite
from pabal.store.templates import Templates
from pabal.store.users import Users
from pabal.store.waiting import Waiting

_DELETIONS = 5000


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
        self.users = Users(database)
        self.addresses = Addresses(database)
        self.history = History(database)
        self.templates = Templates(database)
        self.routes = Routes(database)
        self.receipts = Receipts(database)
        self.resends = ResendCopies(database)
        self.fallbacks = Fallbacks(database)
        self.waiting = Waiting(database)
        self.audit = Audit(database)
        self.dead_letters = DeadLetters(database)
        self.consents = Consents(database)
        self.campaigns = Campaigns(database)
        self.callbacks = Callbacks(database)
        self.alerts = Alerts(database)
        self.holds = Holds(database)
        self.sessions = SessionRecords(database)
        self.idempotency_keys = IdempotencyKeyStore(database)

    async def migrate(self) -> None:
        """Brings the schema up to date, all or nothing. It may take up to an hour.

        Processes that start together take turns. The schema of a newer release is left alone.
        """
        if await self._database.run(Workload.SETTINGS_READS, schema.is_behind):
            backend = self._database.backend
            await self._database.run(
                Workload.CHANGES,
                lambda connection: schema.upgrade(connection, backend),
                time_limit=schema.TIME_LIMIT,
            )

    async def delete_expired(self, now: float) -> None:
        """Clears finished work out of every table that has a `keep_until`."""
        for table in tables.metadata.tables.values():
            if "keep_until" in table.c:
                some = select(*table.primary_key).where(table.c.keep_until < now).limit(_DELETIONS)
                delete = table.delete().where(tuple_(*table.primary_key).in_(some))
                while await self._database.change(delete) == _DELETIONS:
                    pass

    async def ping(self) -> None:
        query = select(literal(1))
        await self._database.run(
            Workload.SETTINGS_READS, lambda connection: connection.scalar(query)
        )

    async def close(self) -> None:
        """Waits for the calls under way. Later calls raise `StoreUnavailable`."""
        await self._database.close()
