from pathlib import Path
from typing import Self

from sqlalchemy import literal, select, tuple_

from pabal.alerts.store import AlertStore
from pabal.callbacks.store import CallbackStore
from pabal.campaigns.store import CampaignStore
from pabal.consent.store import ConsentStore
from pabal.console.store import SessionRecords
from pabal.dead_letters.store import DeadLetterStore
from pabal.delivery.fallback.store import FallbackStore
from pabal.delivery.intake.store import IdempotencyKeyStore
from pabal.delivery.receipts.resend_store import ResendCopies
from pabal.delivery.receipts.store import ReceiptStore
from pabal.delivery.routing.store import RoutingStore
from pabal.delivery.schedule.store import ScheduleStore
from pabal.history.store import HistoryStore
from pabal.holds.store import HoldStore
from pabal.infra.sql import schema
from pabal.infra.sql.database import Database, Workload
from pabal.infra.sql.metadata import metadata
from pabal.infra.sql.postgres import Postgres
from pabal.infra.sql.sqlite import Sqlite
from pabal.keys.audit_store import AuditStore
from pabal.keys.store import KeyStore
from pabal.templates.store import TemplateStore
from pabal.users.address_store import AddressStore
from pabal.users.device_store import DeviceStore
from pabal.users.store import UserStore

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
        self.keys = KeyStore(database)
        self.devices = DeviceStore(database)
        self.users = UserStore(database)
        self.addresses = AddressStore(database)
        self.history = HistoryStore(database)
        self.templates = TemplateStore(database)
        self.routes = RoutingStore(database)
        self.receipts = ReceiptStore(database)
        self.resends = ResendCopies(database)
        self.fallbacks = FallbackStore(database)
        self.waiting = ScheduleStore(database)
        self.audit = AuditStore(database)
        self.dead_letters = DeadLetterStore(database)
        self.consents = ConsentStore(database)
        self.campaigns = CampaignStore(database)
        self.callbacks = CallbackStore(database)
        self.alerts = AlertStore(database)
        self.holds = HoldStore(database)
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
