"""Migrations. Each must leave a schema that the release before it can still use."""

import threading

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from pabal.infra.sql.backend import SqlBackend
from pabal.infra.sql.database import Database, Workload

TIME_LIMIT = 3600.0
# Not Alembic's usual name: another program's version would pass for a newer release of ours.
VERSION_TABLE = "pabal_version"

# Alembic keeps the migration under way in module globals.
_one_upgrade_at_a_time = threading.Lock()


async def migrate(database: Database) -> None:
    """Bring the schema up to date, all or nothing. It may take up to an hour.

    Processes that start together take turns. The schema of a newer release is left alone.
    """
    if await database.run(Workload.SETTINGS_READS, is_behind):
        await database.run(
            Workload.CHANGES,
            lambda connection: upgrade(connection, database.backend),
            time_limit=TIME_LIMIT,
        )


def is_behind(connection: Connection) -> bool:
    """Say whether migrations are pending. None are for an unknown, and so newer, version."""
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    current = context.get_current_revision()
    _latest, *older = ScriptDirectory.from_config(_config(connection)).walk_revisions()
    return current is None or current in {script.revision for script in older}


def upgrade(connection: Connection, backend: SqlBackend) -> None:
    """Apply the pending migrations, after waiting for any other process that is migrating."""
    backend.prepare_migration(connection)
    if is_behind(connection):
        with _one_upgrade_at_a_time:
            command.upgrade(_config(connection), "head")


def _config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    config.set_main_option("script_location", "pabal.infra.sql:migrations")
    return config
