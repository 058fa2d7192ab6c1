"""0.1.1 indexed an email address in the letter case that its caller wrote."""

from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext

from pabal.history.conditions import MessageSearch
from pabal.history.tables import messages
from pabal.infra.sql.columns import digest
from pabal.infra.sql.migrations.versions.v0023_history_blocks import _index_emails_in_lower_case
from tests.history.samples import accepted


async def test_a_capitalised_address_is_found_after_the_migration(store, engine):
    spellings = ["Kim_1@b.kr", "kim_1@b.kr", "KIM_1@b.kr"]
    stored = [accepted(n, channel="email", kind="email", to=to) for n, to in enumerate(spellings)]
    await store.history.write(stored, [])
    with engine.begin() as connection:
        for message in stored:
            update = messages.update().where(messages.c.id == message.id)
            connection.execute(update.values(recipient_digest=digest("email", message.to)))
    search = MessageSearch(email="kIm_1@b.kr")
    assert len(await store.history.search(search, 9)) == 1

    with engine.begin() as connection, Operations.context(MigrationContext.configure(connection)):
        _index_emails_in_lower_case()

    assert len(await store.history.search(search, 9)) == 3
