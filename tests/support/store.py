from contextlib import asynccontextmanager

from pabal.alerts.store import AlertStore
from pabal.attachments.store import AttachmentStore
from pabal.audit.store import AuditStore
from pabal.callbacks.store import CallbackStore
from pabal.campaigns.store import CampaignStore
from pabal.categories.count_store import RecipientCountStore
from pabal.categories.preference_store import PreferenceStore
from pabal.categories.store import CategoryStore
from pabal.consent.inherited_refusals import keep_refusals
from pabal.consent.store import ConsentStore
from pabal.console.store import SessionStore
from pabal.dead_letters.store import DeadLetterStore
from pabal.delivery.fallback.store import FallbackStore
from pabal.delivery.intake.store import IdempotencyKeyStore
from pabal.delivery.receipts.resend_store import ResendCopies
from pabal.delivery.receipts.store import ReceiptStore
from pabal.delivery.routing.store import RoutingStore
from pabal.delivery.schedule.store import ScheduleStore
from pabal.digests.store import DigestStore
from pabal.erasure.messages import MessageEraser, erase_related
from pabal.framework.backends import open_database
from pabal.history.store import HistoryWriter
from pabal.holds.store import HoldStore
from pabal.inbox.store import InboxStore
from pabal.infra.sql import schema
from pabal.infra.sql.database import Database
from pabal.infra.sql.expiry import delete_expired
from pabal.infra.sql.postgres import Postgres
from pabal.infra.sql.sqlite import Sqlite
from pabal.keys.store import KeyStore
from pabal.suppressions.store import SuppressionStore
from pabal.templates.store import TemplateStore
from pabal.user_tokens.store import UserTokenStore
from pabal.users.address_store import AddressStore
from pabal.users.registry import DeviceRegistry, UserRegistry


class Store:
    """Every feature's store on one database, for tests that set up or inspect several."""

    def __init__(self, database):
        """`database` is a `Database`, or the URL of one on PostgreSQL."""
        self.database = database = (
            Database(Postgres(database)) if isinstance(database, str) else database
        )
        self.ping, self.close = database.ping, database.close
        self.keys = KeyStore(database)
        self.devices = DeviceRegistry(database, keep_refusals)
        self.users = UserRegistry(database, keep_refusals)
        self.addresses = AddressStore(database)
        self.history = HistoryWriter(database, erase_related)
        self.eraser = MessageEraser(database)
        self.templates = TemplateStore(database)
        self.categories = CategoryStore(database)
        self.preferences = PreferenceStore(database)
        self.recipient_counts = RecipientCountStore(database)
        self.digests = DigestStore(database)
        self.inboxes = InboxStore(database)
        self.user_tokens = UserTokenStore(database)
        self.attachments = AttachmentStore(database)
        self.suppressions = SuppressionStore(database)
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
        self.sessions = SessionStore(database)
        self.idempotency_keys = IdempotencyKeyStore(database)

    @classmethod
    def embedded(cls, path):
        return cls(Database(Sqlite(path)))

    async def migrate(self):
        await schema.migrate(self.database)

    async def delete_expired(self, now):
        await delete_expired(self.database, now)


@asynccontextmanager
async def open_store(settings):
    async with open_database(settings) as database:
        yield Store(database)
