from pathlib import Path
from typing import Self

from sqlalchemy import literal, select, tuple_

from pabal.alerts.store import Alerts
from pabal.callbacks.store import Callbacks
from pabal.campaigns.store import Campaigns
from pabal.consent.store import Consents
from pabal.console.store import SessionRecords
from pabal.dead_letters.store import DeadLetters
from pabal.delivery.fallback.store import Fallbacks
from pabal.delivery.intake.store import IdempotencyKeyStore
from pabal.delivery.receipts.resend_store import ResendCopies
from pabal.delivery.receipts.store import Receipts
from pabal.delivery.routing.store import Routes
from pabal.delivery.schedule.store import Waiting
from pabal.history.store import History
from pabal.holds.store import Holds
from pabal.infra.sql import schema
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata
from pabal.infra.sql.postgres import Postgres
from pabal.infra.sql.sqlite import Sqlite
from pabal.keys.audit_store import Audit
from pabal.keys.store import Keys
from pabal.templates.store import Templates
from pabal.users.address_store import Addresses
from pabal.users.device_store import Devices
from pabal.users.store import Users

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
        for table in metadata.tables.values():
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
