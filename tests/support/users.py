"""Imports users straight into a store."""

import time

import msgspec

from pabal.audit.rules import Actor
from pabal.bulk_users.import_store import UserImportStore
from pabal.bulk_users.validation import RecordChecker
from pabal.bulk_users.views import UserRecord
from pabal.channels.recipients import RecipientParser
from pabal.settings import Settings


async def import_users(store, records, app="default", as_of=None):
    """Return the refusals, by index."""
    parser, now = RecipientParser(Settings(named_apps=[app])), time.time()
    checker = RecordChecker(app, parser, {}, as_of or now, now)
    items = [checker.check(n, msgspec.convert(each, UserRecord)) for n, each in enumerate(records)]
    return await UserImportStore(store.database).write(app, items, Actor("importer", "api", None))
